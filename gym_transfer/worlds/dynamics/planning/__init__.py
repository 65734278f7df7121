"""From the networks and a task to a plan."""
