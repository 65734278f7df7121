"""The steps that a world keeps for its later fits."""
