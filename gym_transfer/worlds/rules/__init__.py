"""The rule world: local rules of a grid game, which hold in levels of any layout and size."""
