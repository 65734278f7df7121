"""The State2Emb paper's study."""
