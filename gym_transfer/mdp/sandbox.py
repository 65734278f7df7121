"""An import path that 0.1.0 documented. It only forwards to the present one."""

from gym_transfer.mdp.export.sandbox import ExportError as ExportError
