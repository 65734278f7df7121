"""Holding a table of transitions against real steps."""

from collections import Counter
from collections.abc import Hashable

import numpy as np
from scipy.special import bdtr, bdtrc

from gym_transfer.mdp.export.sandbox import ExportError, Sandbox
from gym_transfer.mdp.export.tally import Tally

_FALSE_ALARM = 1e-12  # for each outcome of a correct table


class Verifier:
    """Raises `ExportError` as soon as the environment does what ``tally`` says it cannot."""

    def __init__(self, box: Sandbox, tally: Tally) -> None:
        self.box, self.tally = box, tally
        self._seen: dict[tuple[Hashable, int], Counter[tuple[Hashable, bool]]] = {}

    def step(self, key: Hashable, action: int) -> tuple[Hashable, bool]:
        """Take one real step from the state ``key``. Returns the next key, and whether the episode is over."""
        next_key, reward, terminated, truncated = self.box.step(action)
        cell = self.tally.table.get((key, action), {}).get((next_key, terminated))
        if cell is None or not cell.allows(reward):
            raise ExportError(
                f"a real step from state {key!r} with action {action} gave state {next_key!r}, reward {reward:g} and "
                f"terminated={terminated}, which the table rules out; something random or hidden is at work"
            )
        self._seen.setdefault((key, action), Counter())[next_key, terminated] += 1
        return next_key, terminated or truncated

    def roam(self, steps: int, known_starts: bool) -> None:
        """Check whole episodes of random actions, which exposes state that the observation hides."""
        rng, episode = np.random.default_rng(self.box.seed), 0
        actions = [[a for a in range(self.box.n_actions) if (key, a) in self.tally.table] for key in self.tally.states]
        while steps > 0:
            key, episode, steps = self.box.reset(episode), episode + 1, steps - 1
            if key not in (self.tally.starts if known_starts else self.tally.states):
                raise ExportError(f"a real episode began in state {key!r}, which the table rules out")
            for draw in rng.random(min(self.box.episode_limit, steps)).tolist():
                choices = actions[self.tally.states[key]]
                if not choices:
                    raise ExportError(f"a real episode goes on in state {key!r}, where the table has no actions")
                key, over = self.step(key, choices[int(draw * len(choices))])
                steps -= 1
                if over:
                    break
        self._check_frequencies()

    def _check_frequencies(self) -> None:
        for pair, seen in self._seen.items():
            cells, tries = self.tally.table[pair], seen.total()
            for outcome, cell in cells.items() if len(cells) > 1 else ():
                count, chance = seen[outcome], min(cell.weight, 1)
                if min(bdtr(count, tries, chance), bdtrc(count - 1, tries, chance)) < _FALSE_ALARM:
                    raise ExportError(
                        f"action {pair[1]} in state {pair[0]!r} led to {outcome[0]!r} in {count} of {tries} steps, "
                        f"but the table gives that a probability of {chance:.3g}"
                    )
