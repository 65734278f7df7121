"""Our own studies: the two papers, what goes past them, and the demo."""
