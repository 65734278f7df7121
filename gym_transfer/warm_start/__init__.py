"""Teaching a PyTorch network any policy, and keeping it from forgetting that while it learns on."""
