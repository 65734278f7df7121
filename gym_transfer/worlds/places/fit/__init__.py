"""The fit, which turns the stored experience into a map of places."""
