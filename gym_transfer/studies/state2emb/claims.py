"""Whether the State2Emb paper's claims hold in a run of the study."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gym_transfer.experiments.estimates import Estimate, bootstrap
from gym_transfer.experiments.jobs.runner import Groups
from gym_transfer.studies.state2emb import exploration
from gym_transfer.studies.state2emb.transfer import WORLDS, label


class Claim(NamedTuple):
    """A claim, the lead that it asserts, paired by seed, and how far below zero that may lie."""

    text: str
    lead: Estimate
    tolerance: float = 0.0

    @property
    def verdict(self) -> str:
        """It holds if the whole interval does. One seed gives no interval."""
        has_interval = self.lead.low != self.lead.high
        if has_interval and self.lead.low > -self.tolerance:
            return "held"
        return "not held"


def of_transfer(runs: Groups) -> Iterator[Claim]:
    """The claims of section 8.1, in mean return averaged over the maps."""

    def lead(ours: tuple[str, str], theirs: tuple[str, str], tasks: slice = slice(1, None)) -> Estimate:
        gaps = [runs[(name, *ours)]["returns"] - runs[(name, *theirs)]["returns"] for name in WORLDS]
        return bootstrap(np.mean([gap[:, tasks].mean(axis=(1, 2)) for gap in gaps], axis=0))

    for objective in ("paper", "graded"):
        ours = ("state2emb", objective)
        name = label(("state2emb", objective))
        yield Claim(f"{name} earns more in the source task than a random walk", lead(ours, ("pvf", ""), slice(1)))
        if ("ER", "node2vec", "") in runs:
            yield Claim(f"{name} is competitive with node2vec (within 0.05)", lead(ours, ("node2vec", "")), 0.05)
        for other in ("pvf", "sr", "dsf", "dqn"):
            yield Claim(f"{name} beats {other} in new tasks", lead(ours, (other, "")))
        yield Claim(f"state2emb+ ({objective}) beats {name}", lead(("state2emb+", objective), ours))
        yield Claim(f"state2emb-ac+ ({objective}) beats a2c", lead(("state2emb-ac+", objective), ("a2c", "")))


def of_exploration(runs: Groups) -> Iterator[Claim]:
    """The claims of section 8.2."""
    for agent in exploration.TABULAR + exploration.DEEP:
        with_bonus, without = (runs["ER", agent, bonus]["returns"].mean(axis=1) for bonus in ("paper", "none"))
        yield Claim(f"the bonus raises {agent}'s return on ER", bootstrap(with_bonus - without))
    paid, unpaid = (runs["ER", "q-learning", bonus] for bonus in ("paper", "none"))
    seen = (paid["visits"] > 0).mean(axis=1) - (unpaid["visits"] > 0).mean(axis=1)
    yield Claim("the bonus raises q-learning's coverage of ER", bootstrap(seen))
    gaps = []
    for visits, bonus in zip(paid["visits"], paid["bonus"], strict=True):
        middle = np.median(visits)
        gaps.append(bonus[visits <= middle].mean() - bonus[visits >= middle].mean())
    yield Claim("the bonus is higher in the less visited half of ER", bootstrap(gaps))
