"""Experience: the record of a step, counts of steps, and the notice that the task has changed."""
