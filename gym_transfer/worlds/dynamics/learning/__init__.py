"""Training the networks. Only this folder needs PyTorch."""
