"""Starting a Stable-Baselines3 agent from a table or any other policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gym_transfer.data.trajectories import Trajectories
from gym_transfer.files import opened
from gym_transfer.mdp import QTable
from gym_transfer.sb3_ext.extractor import get_embedding, has_learning_embedding
from gym_transfer.sb3_ext.warm.cloning import clone_into
from gym_transfer.sb3_ext.warm.demonstrations import clone_demonstrations
from gym_transfer.sb3_ext.warm.students import student_of
from gym_transfer.sb3_ext.warm.table_fit import WarmStart, fit_table
from gym_transfer.sb3_ext.warm.tether_callback import put_hold, release_hold
from gym_transfer.sb3_view import is_model
from gym_transfer.warm_start.dagger import Budget, Clone
from gym_transfer.warm_start.tether import Tether
from gym_transfer.worlds.base import World


def _is_fitted_as_a_table(q: Any, env_steps: int | None) -> bool:
    if isinstance(q, QTable):
        return not env_steps
    if isinstance(q, World):
        raise TypeError("a world is no policy; pass its plan(), or its plan(goal=...)")
    if isinstance(q, Trajectories) and env_steps:
        raise ValueError("demonstrations take no env_steps, since nothing could label the states that those reach")
    if hasattr(q, "predict") or callable(q) or isinstance(q, Trajectories):
        return False
    if env_steps:
        raise ValueError("a plain array takes no env_steps; make it a policy with QTable(q)")
    return True


@contextmanager
def _frozen_embedding(model: Any) -> Iterator[None]:
    """Freeze a model's embedding, under which its network would lose the start. A refusal thaws it again."""
    if not is_model(model) or not has_learning_embedding(model):
        yield
        return
    embedding = get_embedding(model)
    embedding.freeze()
    try:
        yield
    except BaseException:
        embedding.unfreeze()
        raise


def warm_start(
    model: Any,
    q: Any,
    *,
    observations: Any = None,
    env_steps: int | None = None,
    max_steps: int = 3000,
    hold: bool = True,
    seed: int = 0,
) -> WarmStart | Clone:
    """Fit a new agent to a table, a plan, any other policy or demonstrations, in place.

    **A table** is fitted in all its states, with no step, into a DQN, QR-DQN, PPO, A2C or MaskablePPO. DQN and QR-DQN
    would soon undo the fit, so they get a `Tether`. It keeps all of the table's best actions until the steps prove the
    table wrong somewhere, and lets go with a warning if most steps are taken there. The model takes on the table's
    discount, and its ``VecNormalize`` stops scaling the rewards, so that it goes on learning the same values.

    **Any other policy** is cloned, into those agents or into SAC, TD3 and their like. The clone practises in the
    model's own environment, and the policy labels each state that it reaches. The critic learns the returns that
    follow, ranked by the policy's values if it knows some. The actor gets a `Tether`.

    **Demonstrations**, as `Trajectories`, are cloned in the same way, but with no step. The critic learns their
    returns, and an off-policy agent's buffer is filled with them.

    An actor keeps exploring: with 10% spread over Discrete actions, or with a deviation of 0.3 times half the range of
    continuous ones. SAC's learned weight of the entropy starts low. A tether is saved with the model, and
    needs no callback. Under it, DQN runs with ε at most 0.1. An off-policy agent keeps the steps of its practice, and
    has no random warm-up. An embedding in the model is frozen.

    Under a frame stack, the policy may be one of single frames. ``VecNormalize`` keeps its statistics of the
    observations from then on; if it has none yet, it takes those of the policy's states.

    Args:
        model: The agent.
        q: A `QTable`, an array with a row for each ``Discrete`` observation, whatever has ``predict``, or a function
            from one observation to its action. Or `Trajectories`. Or a file of ours that holds any of these.
        observations: For a table, one for each row, if it cannot tell them. For a policy, any number to label beside
            its own, as a list or as `Trajectories`.
        env_steps: Steps to take in the model's environment: by default 10,000 for a policy, and none for a table.
            With some, a table is cloned like any policy.
        max_steps: The most gradient steps. A table's fit stops sooner once the network agrees everywhere.
        hold: Whether the network is pulled back. After a table, DQN's exploration is kept low in either case.
        seed: Seed of the batches and of the exploration.

    Returns:
        How well the network agrees, and the steps taken. There is a warning if it agrees poorly.

    Raises:
        ValueError: If ``q`` does not fit the model, which is then left as it was.
    """
    q = opened(q)
    budget = Budget.checked(env_steps, max_steps, seed)
    if _is_fitted_as_a_table(q, env_steps):
        with _frozen_embedding(model):
            return fit_table(model, q, observations, budget.max_steps, hold, budget.seed)
    with _frozen_embedding(model):
        if not isinstance(q, Trajectories):
            report = clone_into(model, q, observations, budget)
        elif observations is None:
            report = clone_demonstrations(model, q, budget)
        else:
            raise ValueError("demonstrations bring their own observations, and nothing could label others")
    release_hold(model)
    if hold:
        put_hold(model, Tether(student_of(model).actor_weights()))
    elif getattr(model, "learning_starts", 0):
        put_hold(model, None)
    return report
