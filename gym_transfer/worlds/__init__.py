"""What every kind of world shares, and a folder for each kind."""
