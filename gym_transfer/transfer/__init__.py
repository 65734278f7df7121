"""Starting one task's Q-table from another's, ranking sources, and the Q-learning that goes on from there."""
