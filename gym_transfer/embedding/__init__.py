"""State2Emb and its baselines."""
