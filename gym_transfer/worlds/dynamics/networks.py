"""The networks, as NumPy arrays. Each takes and gives the data's own units, so running one needs no scaling."""

from typing import NamedTuple

import numpy as np

from gym_transfer.worlds.dynamics.frame import Frame
from gym_transfer.worlds.dynamics.steps import Steps
from gym_transfer.worlds.dynamics.vectors import States

Weights = tuple[np.ndarray, ...]
"""The matrix and the bias of each layer in turn."""


def features(weights: Weights, values: np.ndarray) -> np.ndarray:
    """Return the last hidden layer. The activation, z (1 + tanh z), is SiLU of 2 z, and quick in NumPy."""
    for layer in range(0, len(weights) - 2, 2):
        sums = values @ weights[layer]
        sums += weights[layer + 1]
        values = np.tanh(sums)
        values *= sums
        values += sums
    return values


def run(weights: Weights, values: np.ndarray) -> np.ndarray:
    """Return the output for each row."""
    outputs = features(weights, values) @ weights[-2]
    outputs += weights[-1]
    return outputs


def in_frame(steps: Steps, frame: Frame | None) -> Steps:
    """Return the steps as the network of the physics sees them."""
    return steps if frame is None else frame.own_steps(steps)


class Physics(NamedTuple):
    """Predicts how a state changes.

    Attributes:
        weights: From a state and a control to the change.
        low: Predictions stay within a margin around the recorded states, since beyond that they run away.
        high: The other bound.
        scales: The usual size of each entry's change.
        noise: The usual size of each entry's error on held-out steps.
        whitening: Turns `features` into numbers whose squares sum to the `novelty`.
        usual_errors: Some novelties of held-out steps, and beneath them the usual error up to each.
        frame: The frame in which all of those hold, if any.
    """

    weights: Weights
    low: np.ndarray
    high: np.ndarray
    scales: np.ndarray
    noise: np.ndarray
    whitening: np.ndarray
    usual_errors: np.ndarray
    frame: Frame | None = None

    @property
    def usual_quantile(self) -> float:
        """Which error is the usual one. A frame knows no walls: they spoil some steps, and other physics nearly all."""
        return 0.5 if self.frame is None else 0.2

    def step(self, states: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """Return the next states. One that begins beyond the bounds is not pulled back, but goes no farther."""
        if self.frame is None:
            return self._own_step(states, controls)
        headings = self.frame.headings(states).astype(np.float32)
        own = self.frame.own(states, headings)
        return states + self.frame.turned(self._own_step(own, controls) - own, headings)

    def _own_step(self, states: np.ndarray, controls: np.ndarray) -> np.ndarray:
        next_states = run(self.weights, np.concatenate([states, controls], axis=1))
        next_states += states
        np.maximum(next_states, np.minimum(self.low, states), out=next_states)
        return np.minimum(next_states, np.maximum(self.high, states), out=next_states)

    def completed(self, steps: Steps) -> Steps:
        """Return the steps with a prediction for each next state that was not recorded.

        Such a one repeats the state before it, from which a network would learn that standing still ends an episode.
        """
        next_states = steps.next_states.copy()
        next_states[~steps.is_seen] = self.step(steps.states[~steps.is_seen], steps.controls[~steps.is_seen])
        return steps._replace(next_states=next_states)

    def novelty(self, states: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """Return how unsure it is of each step: the variance that a Bayesian last layer would have there."""
        if self.frame is not None:
            states = self.frame.own(states, self.frame.headings(states))
        whitened = features(self.weights, np.concatenate([states, controls], axis=1)) @ self.whitening
        return np.einsum("ij,ij->i", whitened, whitened)

    def misses(self, steps: Steps) -> np.ndarray:
        """Return the error of each step and entry, as a share of that entry's usual change."""
        steps = in_frame(steps, self.frame)
        changes = run(self.weights, np.hstack([steps.states, steps.controls]))
        return (steps.states + changes - steps.next_states) / self.scales


def outcome_inputs(layout: States, states: np.ndarray, controls: np.ndarray, next_states: np.ndarray) -> np.ndarray:
    """Return what `Outcomes` reads of some steps."""
    parts = [states, controls, next_states]
    if layout.has_goal:
        parts.append(np.linalg.norm(layout.gaps(next_states), axis=1, keepdims=True))
    return np.concatenate(parts, axis=1)


class Outcomes(NamedTuple):
    """Predicts what a step pays, and whether it ends the episode.

    Attributes:
        weights: To the reward if the episode goes on, the reward if it ends, and the logit of its ending.
        bounds: The least and the greatest of each of those.
        usual_error: The mean squared error of held-out rewards.
    """

    weights: Weights
    bounds: np.ndarray
    usual_error: np.ndarray

    def of(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean reward of each step, and the chance that it ends the episode."""
        going_on, at_the_end, logits = run(self.weights, inputs).clip(*self.bounds).T
        chances = (1 + np.tanh(logits / 2)) / 2
        return going_on + chances * (at_the_end - going_on), chances


class Guide(NamedTuple):
    """A quick policy that proposes actions to the planner, and its value, which stands for all beyond the horizon.

    Attributes:
        actor: From the inputs of its `Outlook` to a control, before its tanh.
        critics: Two networks from those inputs and a control to its value. The lower one counts.
        size: The mean size of the actor's controls, from 0.1 to 1. All noise around them is in proportion to it.
        speed: That of its `Outlook`.
    """

    actor: Weights
    critics: tuple[Weights, ...]
    size: np.ndarray
    speed: np.ndarray = np.zeros(())

    def propose(self, inputs: np.ndarray) -> np.ndarray:
        """Return the actor's control. Of a discrete choice it gives a preference for each option, from -1 to 1."""
        return np.tanh(run(self.actor, inputs))

    def values(self, inputs: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """Return the value of each control."""
        pairs = np.concatenate([inputs, controls], axis=1)
        return np.minimum(*(run(critic, pairs)[:, 0] for critic in self.critics))
