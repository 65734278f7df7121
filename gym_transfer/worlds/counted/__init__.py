"""`WorldModel`, which counts the steps between states that recur."""
