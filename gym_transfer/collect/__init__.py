"""Running an environment to record `Trajectories`. The recorders tell its steps from its resets."""
