"""From observations to numbers, and from those to points and places."""
