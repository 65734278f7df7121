"""Starting one task's Q-table from another's, ranking sources, and the library of tasks."""
