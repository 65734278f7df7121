"""The steps to 90% success after a change of the goal, the layout or the physics."""
