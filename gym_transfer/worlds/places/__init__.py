"""`LearnedWorld`: an embedding of raw observations, the places in it, and a local policy between them."""
