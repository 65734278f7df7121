"""Planning a task between the places, and following the plan."""
