"""The device on which a network is trained."""

import torch


def device_problem(device: str | torch.device) -> str | None:
    """Return why PyTorch cannot use a device here, or None if it can."""
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, TypeError) as error:  # PyTorch asserts when it was built without CUDA
        return str(error).splitlines()[0]
    return None


def usable_device(device: str | torch.device) -> torch.device:
    """Return the device that a user has named, or refuse it. ``"auto"`` is a GPU if there is one."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    problem = device_problem(device)
    if problem is not None:
        raise ValueError(f"device={device!r} cannot be used here ({problem}); pass 'cpu' or 'auto'")
    return torch.device(device)
