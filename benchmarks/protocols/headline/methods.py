"""Which methods meet which change, and with which settings."""

from collections.abc import Callable, Mapping
from functools import partial

from protocols.headline import learners, race, settings
from protocols.headline.cases import GOAL, LAYOUT, MASS, MOTOR

CARRIED = "World carried"
NOTHING_CARRIED = "Nothing carried"
FINE_TUNED = "SB3 fine-tuned"
SCRATCH = "SB3 from scratch"
STATE2EMB = "State2Emb"
SS2 = "SS2"

BASELINES = {
    GOAL: (FINE_TUNED, SCRATCH, STATE2EMB, SS2),
    LAYOUT: (FINE_TUNED, SCRATCH, SS2),
    MOTOR: (FINE_TUNED, SCRATCH),
    MASS: (FINE_TUNED, SCRATCH),
}
"""SS2 needs finite MDPs, and State2Emb needs the source's states to recur in the target."""

Run = Callable[[int], dict[str, float]]


def candidates(case: str, baseline: str) -> list[Run]:
    """Return a baseline's run with each of its settings."""
    if baseline == SS2:
        methods = [partial(learners.Table, each) for each in settings.TABLES]
    else:
        agent = learners.EmbeddedAgent if baseline == STATE2EMB else learners.Agent
        methods = [partial(agent, each) for each in settings.AGENTS[case]]
    return [partial(race.run, case, method, baseline != SCRATCH) for method in methods]


def runs(case: str, best: Mapping[str, int]) -> dict[str, Run]:
    """Return the run of each method that applies. ``best`` has the number of each baseline's best candidate."""
    worlds = {name: partial(race.run, case, learners.World, name == CARRIED) for name in (CARRIED, NOTHING_CARRIED)}
    return worlds | {baseline: candidates(case, baseline)[best[baseline]] for baseline in BASELINES[case]}
