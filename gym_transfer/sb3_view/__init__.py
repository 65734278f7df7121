"""What a Stable-Baselines3 model sees and does. Whatever runs, teaches or records such a model asks here."""

import sys
from typing import Any


def is_model(policy: Any) -> bool:
    """Whether a policy is one of SB3's models. Asking does not load SB3, as the modules of this package do."""
    module = sys.modules.get("stable_baselines3.common.base_class")
    return module is not None and isinstance(policy, module.BaseAlgorithm)


def takes_masks(policy: Any) -> bool:
    """Whether a policy is a model that must be told which actions are allowed, as sb3-contrib's MaskablePPO is."""
    return is_model(policy) and hasattr(getattr(policy.policy, "action_dist", None), "apply_masking")
