"""Choosing actions by trying them in any model."""
