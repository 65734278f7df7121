"""One reader for each source of recorded steps. Each returns the fields of `Trajectories`."""
