"""``python -m gym_transfer``."""

from gym_transfer.cli import main

if __name__ == "__main__":
    main()
