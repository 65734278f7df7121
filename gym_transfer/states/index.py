"""The one numbering of states."""

from collections.abc import Hashable, Iterable


class StateIndex(dict[Hashable, int]):
    """The number of each key, in order of first appearance. ``states`` lists the key of each number.

    >>> index = StateIndex(["hall"])
    >>> index.add("kitchen"), index.add("hall"), index.states
    (1, 0, ['hall', 'kitchen'])
    """

    def __init__(self, keys: Iterable[Hashable] = ()) -> None:
        self.states = list(dict.fromkeys(keys))
        super().__init__(zip(self.states, range(len(self.states)), strict=True))

    def add(self, key: Hashable) -> int:
        """Return the number of a key, giving it the next one if it is new."""
        number = self.setdefault(key, len(self.states))
        if number == len(self.states):
            self.states.append(key)
        return number
