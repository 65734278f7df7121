"""How an `Explorer` seeks what a counted world does not know."""
