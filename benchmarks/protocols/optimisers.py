"""Our optimiser and `pytorch-mppi`, each alone on a dynamics world's networks, with no actor and no critic."""

import itertools
import time

import gymnasium as gym
import numpy as np
import torch
from pytorch_mppi import MPPI

from gym_transfer.control.optimiser import Optimiser
from gym_transfer.experiments import mean_return
from gym_transfer.worlds.dynamics.learning.descent import forward, frozen, tensor
from gym_transfer.worlds.dynamics.planning.payoffs import Recorded
from protocols import dynamics

HORIZON = 15
SAMPLES = (8, 16, 32, 64, 128)
_STEPS = 1000


class _Ours:
    """Each search starts from the last step's best sequence, as MPPI's does."""

    def __init__(self, world, n_samples, n_rounds, scale):
        self.physics = world.model.physics
        self.payoff = Recorded(world.layout, world.model.outcomes)
        self.optimiser = Optimiser(HORIZON, world.controls.width, n_samples, n_rounds)
        self.scale = scale
        self.rng = np.random.default_rng(0)
        self.reset()

    def reset(self):
        self.best = np.zeros((HORIZON, 1, self.optimiser.width), np.float32)

    def _returns(self, state, sequences):
        controls = (self.scale * sequences[:, 0]).clip(-1, 1)
        states = np.empty((HORIZON + 1, controls.shape[1], len(state)), np.float32)
        states[0] = state
        for step in range(HORIZON):
            states[step + 1] = self.physics.step(states[step], controls[step])
        rewards, _ = self.payoff(*(each.reshape(-1, each.shape[2]) for each in (states[:-1], controls, states[1:])))
        return rewards.reshape(HORIZON, -1).sum(axis=0)[None]

    def command(self, state):
        start = np.concatenate([self.best[1:], 0 * self.best[:1]])
        best, _ = self.optimiser.best(lambda each: self._returns(state, each), self.rng.integers(2**31, size=1), start)
        self.best = best.clip(-1 / self.scale, 1 / self.scale)
        return self.scale * self.best[0, 0]


def _mppi(world, n_samples, temperature, scale):
    """It takes the rewards of a whole run in one call, which is its quickest way."""
    physics = frozen(world.model.physics.weights)
    outcomes = frozen(world.model.outcomes.weights)
    low, high = tensor(world.model.physics.low), tensor(world.model.physics.high)
    least, most = world.model.outcomes.bounds[:, 0].tolist()
    width = world.controls.width

    def step(states, controls):
        return torch.clamp(states + forward(physics, torch.cat([states, controls], dim=1)), low, high)

    def costs(after, controls):
        before = torch.cat([planner.state.expand(n_samples, 1, -1), after[0, :, :-1]], dim=1)
        steps = torch.cat([before, controls[0], after[0]], dim=2).flatten(0, 1)
        return -forward(outcomes, steps)[:, 0].clamp(least, most).view(n_samples, HORIZON).sum(dim=1)

    torch.manual_seed(0)
    nothing = torch.zeros(n_samples)
    settings = {"terminal_state_cost": costs, "lambda_": temperature, "u_max": torch.ones(width)}
    planner = MPPI(
        step, lambda *_: nothing, world.layout.size, scale**2 * torch.eye(width), n_samples, HORIZON, **settings
    )
    return planner


class _Timed:
    """A planner as a policy, which counts its CPU time."""

    def __init__(self, world, planner):
        self.world = world
        self.planner = planner
        self.times = []

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        if state is None:
            self.planner.reset()
        start = time.process_time()
        with torch.inference_mode():
            control = np.asarray(self.planner.command(observation.astype(np.float32)))
        self.times.append(time.process_time() - start)
        return self.world.controls.decode(control[None])[0], True


def sweep(task, name, seed):
    """The return and the milliseconds an action of each setting. MPPI gets more settings than ours."""
    world, _ = dynamics.learned(task, seed)
    make, choices = {"ours": (_Ours, (1, 2)), "mppi": (_mppi, (0.01, 0.1, 1.0))}[name]
    env = gym.make(task)
    scales = (0.05, 0.2) if task.startswith("Reacher") else (0.5, 1.0)
    returns = []
    milliseconds = []
    for settings in itertools.product(SAMPLES, choices, scales):
        policy = _Timed(world, make(world, *settings))
        returns.append(mean_return(env, policy, _STEPS // env.spec.max_episode_steps))
        milliseconds.append(1000 * np.mean(policy.times))
    return {"returns": np.array(returns), "milliseconds": np.array(milliseconds)}
