"""Where 0.1.0 documented `ExportError`."""

from gym_transfer.mdp.export.sandbox import ExportError as ExportError
