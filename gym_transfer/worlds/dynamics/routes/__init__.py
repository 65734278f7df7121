"""Far goals: the places that a body has been in, routes between them, and exploring for more."""
