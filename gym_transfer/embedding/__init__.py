"""The graph of states that an agent has seen, and what is learned from it: bonuses, shaping and embeddings."""
