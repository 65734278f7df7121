"""Noticing what has changed since the fit, and letting the later steps overrule only that."""
