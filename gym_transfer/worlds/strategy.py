"""The constants that decide how the Explorer explores."""

from dataclasses import dataclass

from gym_transfer import _checks


@dataclass
class ExplorerSettings:
    """The checked values of `Explorer`'s keyword arguments, which its docstring explains."""

    noisy_tries: int
    seek_budget: float
    risk_cost: float
    replan_per_state: float
    replan_per_step: float
    match_margin: float
    quiet_episodes: int
    longest_episode: int

    def __post_init__(self) -> None:
        for name in ("noisy_tries", "quiet_episodes", "longest_episode"):
            setattr(self, name, _checks.integer(name, getattr(self, name), 1))
        for name in ("seek_budget", "risk_cost", "replan_per_state", "replan_per_step", "match_margin"):
            setattr(self, name, _checks.number(name, getattr(self, name), 0))
