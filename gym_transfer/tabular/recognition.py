"""A name that an Explorer's pickle of 0.2.0 holds."""


class Recognizer:
    """Receives the old scores of a library's worlds, which a loaded Explorer drops and gathers anew."""
