"""Private attributes of SciPy."""

SPARSE_CACHES = frozenset({"_has_sorted_indices", "_has_canonical_format"})
"""The attributes that merely using a sparse matrix can add to it."""
