"""From recorded steps to an avatar, its controls and its rules."""
