"""One round of learning: deciding which steps still hold, and training each network on those."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gym_transfer.states import Codec
from gym_transfer.worlds.dynamics import errors
from gym_transfer.worlds.dynamics.frame import Frame
from gym_transfer.worlds.dynamics.learning.guide import Imagined, learn_guide
from gym_transfer.worlds.dynamics.learning.outcomes import learn_outcomes
from gym_transfer.worlds.dynamics.learning.physics import adapt_physics, learn_physics
from gym_transfer.worlds.dynamics.model import GAMMA, Era, Model
from gym_transfer.worlds.dynamics.networks import Guide, Outcomes, Physics
from gym_transfer.worlds.dynamics.planning import payoffs
from gym_transfer.worlds.dynamics.planning.outlook import Outlook, Steering
from gym_transfer.worlds.dynamics.planning.plan import DynamicsPlan, Payoff, Search
from gym_transfer.worlds.dynamics.routes.atlas import brisk_speed
from gym_transfer.worlds.dynamics.steps import Steps, with_other_goals
from gym_transfer.worlds.dynamics.vectors import Controls, States

# A trial takes so many steps. After it, the new steps are enough to learn from without the old network.
_STEPS_OF_A_TRIAL = 2000
_FEWEST_STEPS_TO_JUDGE = 20
_SHORTEST_HORIZON = 3
_LONGEST_HORIZON = 8
_ERROR_AT_THE_HORIZON = 0.3
_STATES_TO_TRY_NOISE_IN = 24
_MOST_STEPS_TO_LABEL = 20_000
_MOST_UPDATES_OF_A_GUIDE = 1000


class Learner:
    """Trains on the ``steps``. ``effort`` scales all numbers of updates."""

    def __init__(
        self, codec: Codec, frame: Frame | None, steps: Steps, effort: float, rng: np.random.Generator
    ) -> None:
        self.frame = frame
        self.codec = codec
        self.layout = States(codec.observation_space)
        self.controls = Controls(codec.action_space)
        self.steps = steps
        self.effort = effort
        self.rng = rng
        self.n_steps = int(steps.numbers[-1]) + 1

    def _updates(self, wanted: float, fewest: int, most: int) -> int:
        return max(1, round(self.effort * min(max(wanted, fewest), most)))

    def next_model(self, old: Model | None, task: int, first_of_task: int, is_whole_fit: bool) -> Model:
        """Return the model that follows on from the ``old`` one. A whole fit takes longer than a routine update."""
        first_new = 0 if old is None else old.n_fitted
        n_new = max(self.n_steps - first_new, 2000 * is_whole_fit)
        physics, physics_era, changes = self._physics(old, first_new, first_of_task, n_new)
        self.steps = physics.completed(self.steps)
        outcomes, outcomes_era = self._outcomes(old, first_of_task, n_new)
        paying = self.steps.since(outcomes_era.first_valid)
        aim = payoffs.aim_of(outcomes, paying, self.layout, self.frame is not None)
        payoff = payoffs.payoff_of(aim, physics, outcomes, paying, self.layout)

        outlook = Outlook(self.layout, self.frame)
        if self.frame is not None and aim == "waypoints":
            speed = brisk_speed(self.steps.since(physics_era.first_valid), self.frame.position)
            outlook = Steering(self.layout, self.frame, self.frame.position, speed)

        guide = None
        if old is not None and old.aim == aim:
            has_same_rewards = aim == "waypoints" or outcomes_era.first_valid <= old.outcomes_era.first_valid
            guide = old.guide if has_same_rewards else None
        n_updates = self._updates(0.4 * n_new, 400, _MOST_UPDATES_OF_A_GUIDE)
        guide = self.guide(guide, physics, physics_era, payoff, outlook, GAMMA, n_updates, first_new)
        search = Search(self._horizon(physics, physics_era), 0.0, int(self.rng.integers(2**31)))
        search = self.plan(physics, payoff, outlook, guide, GAMMA, search).search
        counts = (task, self.n_steps, self.n_steps)
        return Model(physics, outcomes, guide, search, physics_era, outcomes_era, aim, *counts, changes)

    def _judged(self, era: Era, differs: Callable[[Any, Steps], bool]) -> Era:
        """Give the verdict on a trial so far. Each round judges anew, so that a false alarm loses nothing."""
        on_trial = self.steps.since(era.trial)
        if era.old is None or on_trial.n_steps < _FEWEST_STEPS_TO_JUDGE:
            return era
        return era._replace(has_changed=differs(era.old, on_trial))

    def _closed(self, era: Era) -> Era:
        """End a trial that has gone on for long enough."""
        return Era(era.first_valid) if self.n_steps - era.trial >= _STEPS_OF_A_TRIAL else era

    def _physics(
        self, old: Model | None, first_new: int, first_of_task: int, n_new: int
    ) -> tuple[Physics, Era, dict[str, str]]:
        steps = self.steps.select(self.steps.is_seen)
        n_updates = self._updates(0.6 * n_new, 300, 3000)
        if old is None:
            return learn_physics(None, steps, 0, self.layout, self.frame, n_updates, self.rng), Era(), {}

        # A change that was announced, or has been found once, is more than an alarm.
        is_alarm = old.physics_era.trial != first_of_task and not old.physics_era.has_changed
        era = self._judged(old.physics_era, partial(errors.physics_differ, is_alarm=is_alarm))
        start = era.old if old.physics_era.has_changed else old.physics
        if era.has_changed:
            physics, era = self._after_a_surprise(start, era, steps, n_updates)
        else:
            physics = learn_physics(
                start, steps.since(era.first), first_new, self.layout, self.frame, n_updates, self.rng
            )

        changes = {step: text for step, text in old.changes.items() if era.old is None or int(step) != era.trial}
        if era.has_changed:
            on_trial = steps.since(era.trial)
            changes[str(era.trial)] = errors.describe_change(era.old, on_trial, self.layout, self.controls)
        return physics, self._closed(era), changes

    def _after_a_surprise(self, start: Physics, era: Era, steps: Steps, n_updates: int) -> tuple[Physics, Era]:
        """A network is also surprised by what it has hardly seen. Only after a change do the old steps do it harm."""
        on_trial = steps.since(era.trial)
        earlier = steps.select(steps.numbers < era.trial)
        n_to_adapt = self._updates(on_trial.n_steps, 300, 1000)
        adapted = adapt_physics(era.old, earlier, on_trial, self.layout, n_to_adapt, self.rng)
        is_judging = (steps.numbers >= era.trial) & steps.judges_an_adaptation
        both = steps.select(~is_judging).since(era.first)
        n_to_join = max(n_updates, n_to_adapt)  # with fewer than its rival, it could lose for that reason alone
        joint = learn_physics(start, both, era.trial, self.layout, self.frame, n_to_join, self.rng)
        if not errors.predicts_clearly_better(adapted, joint, steps.select(is_judging)):
            return joint, era._replace(has_changed=False)
        if on_trial.n_steps < _STEPS_OF_A_TRIAL:
            return adapted, era
        return learn_physics(adapted, on_trial, era.trial, self.layout, self.frame, n_updates, self.rng), era

    def _outcomes(self, old: Model | None, first_of_task: int, n_new: int) -> tuple[Outcomes | None, Era]:
        if np.isnan(self.steps.since(first_of_task).rewards).any():
            return None, Era(self.n_steps)
        n_updates = self._updates(0.5 * n_new, 300, 1500)
        if old is None or old.outcomes is None:
            steps = self.steps.since(first_of_task)
            if not steps.n_steps:
                return None, Era(self.n_steps)
            return learn_outcomes(None, steps, self.layout, n_updates, self.rng), Era(first_of_task)

        era = self._judged(
            old.outcomes_era, lambda outcomes, steps: errors.outcomes_differ(outcomes, steps, self.layout)
        )
        if era.has_changed and era.trial != first_of_task and not old.outcomes_era.has_changed:
            # Unannounced, new rewards may just lie where no step has been before. Then one network fits all steps.
            joint = learn_outcomes(old.outcomes, self.steps.since(era.first), self.layout, 2 * n_updates, self.rng)
            judged = joint._replace(usual_error=era.old.usual_error)
            if not errors.outcomes_differ(judged, self.steps.since(era.trial), self.layout):
                return joint, Era(era.first)
        start: Outcomes | None = old.outcomes
        if era.has_changed != old.outcomes_era.has_changed:
            start = None if era.has_changed else era.old
        outcomes = learn_outcomes(start, self.steps.since(era.first_valid), self.layout, n_updates, self.rng)
        return outcomes, self._closed(era)

    def _horizon(self, physics: Physics, era: Era) -> int:
        """Look ahead for as long as predictions of held-out steps stay useful."""
        steps = self.steps.since(era.first_valid)
        is_judged = steps.is_held_out | ~steps.is_held_out.any()
        by_depth = errors.errors_by_depth(errors.predicted_runs(physics, steps, is_judged), self.steps)
        n_useful = int(np.argmax(np.append(by_depth, np.inf) > _ERROR_AT_THE_HORIZON))
        return min(max(n_useful, _SHORTEST_HORIZON), _LONGEST_HORIZON)

    def guide(
        self,
        old: Guide | None,
        physics: Physics,
        era: Era,
        payoff: Payoff,
        outlook: Outlook,
        gamma: float,
        n_updates: int,
        first_new: int = 0,
    ) -> Guide:
        """Train a guide. That needs a gradient, so any payoff but the recorded one is first copied into a network."""
        if isinstance(payoff, payoffs.Recorded | payoffs.Dangers):
            outcomes = payoff.outcomes
        else:
            steps = self.steps.select(slice(None, None, 1 + self.steps.n_steps // _MOST_STEPS_TO_LABEL))
            rewards, chances = payoff(steps.states, steps.controls, steps.next_states)
            labelled = steps._replace(rewards=rewards.astype(np.float32), endings=chances > 0.5)
            outcomes = learn_outcomes(None, labelled, self.layout, 2 * n_updates, self.rng)
        steps = self.steps
        if self.layout.has_goal and not isinstance(outlook, Steering):
            steps = with_other_goals(steps, self.layout, self.rng)
        model = Imagined(outlook, self.controls, physics, outcomes, era.first_valid)
        return learn_guide(old, model, steps, first_new, gamma, n_updates, self.rng)

    def plan(
        self, physics: Physics, payoff: Payoff, outlook: Outlook, guide: Guide, gamma: float, search: Search
    ) -> DynamicsPlan:
        """Return the plan with the noise that does best in some recorded states."""
        states = self.steps.states[self.rng.integers(self.steps.n_steps, size=_STATES_TO_TRY_NOISE_IN)]
        plan = DynamicsPlan(self.codec, physics, payoff, outlook, guide, gamma, search)
        return plan.with_best_noise(states, outlook.draw_waypoints(states, self.rng))

    def plan_anew(
        self, model: Model, payoff: Payoff, outlook: Outlook, gamma: float, start: Guide | None
    ) -> DynamicsPlan:
        """Return a plan for what the model's guide was not trained on. Its own guide goes on from ``start``, if any."""
        self.steps = model.physics.completed(self.steps)
        n_updates = self._updates(_MOST_UPDATES_OF_A_GUIDE, 0, _MOST_UPDATES_OF_A_GUIDE)
        guide = self.guide(start, model.physics, model.physics_era, payoff, outlook, gamma, n_updates)
        return self.plan(model.physics, payoff, outlook, guide, gamma, model.search)
