"""The studies of the two papers, and the demo."""
