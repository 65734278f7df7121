"""A store of solved tasks and learned worlds."""
