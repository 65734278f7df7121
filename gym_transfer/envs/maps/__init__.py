"""Reading maps as people have them."""
