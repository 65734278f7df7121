"""Getting a `FiniteMDP` out of an environment."""
