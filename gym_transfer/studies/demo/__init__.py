"""``gym-transfer demo``: the three kinds of change and the two papers, each with a table and a picture."""
