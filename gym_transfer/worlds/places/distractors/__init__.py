"""Finding what moves by itself, and leaving it out."""
