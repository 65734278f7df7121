"""The SS2 paper's study."""
