"""A name that an Explorer's pickle of 0.2.0 holds."""


class Frontier:
    """Receives the old search, which a loaded Explorer drops and begins anew."""
