"""The bonus and shaping for Stable-Baselines3's vector environments."""

from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage

from gym_transfer._layers import layers
from gym_transfer.graphs.graph import TransitionGraph
from gym_transfer.rewards.goals import GoalTest
from gym_transfer.rewards.shaping import Distance, Knowledge
from gym_transfer.sb3_ext.buffers import RECEIPT, Receipt
from gym_transfer.sb3_ext.recorder import VecRecorder
from gym_transfer.states import KeyFunction
from gym_transfer.storage import PathLike
from gym_transfer.wrappers.controls import BonusControls, ShapingControls
from gym_transfer.wrappers.dispatcher import Info


class VecNeighborCountBonus(BonusControls, VecRecorder):
    """`NeighborCountBonus` for SB3: one lifelong table, and an episode for each environment.

    Pass `BonusCallback` or `State2EmbCallback` to ``learn`` to have the counts logged.
    Under other vector wrappers, ``venv.set_attr("beta", ...)`` reaches it.
    """

    def __init__(
        self,
        venv: VecEnv,
        beta: float = 0.01,
        centered: bool = False,
        state_key: KeyFunction | None = None,
        *,
        graph: TransitionGraph | PathLike | None = None,
        frozen: bool = False,
    ) -> None:
        # Only the name of the first argument, which is SB3's, differs from the other styles.
        super().__init__(venv, beta, centered, state_key, graph=graph, frozen=frozen)

    def annotate(self, env: int, info: Info, paid: float, total: float) -> Info:
        node = -1
        episodic = 0.0
        if not self.frozen:
            node = self.graph.nodes[self.dispatcher.states[env]]
            episodic = info["intrinsic_reward"] * self.graph.visits[node] ** 0.5  # ρ without its lifelong part
        return info | {RECEIPT: Receipt(id(self.term), node, episodic, paid, total)}


class VecProgressShaping(ShapingControls, VecRecorder):
    """`ProgressShaping` for SB3. All environments must run the same task: they share its goal."""

    def __init__(
        self,
        venv: VecEnv,
        knowledge: Knowledge | PathLike = None,
        scale: float = 0.1,
        *,
        distance: Distance = "hops",
        explore: float = 0.0,
        directed: bool | None = None,
        state_key: KeyFunction | None = None,
        frozen: bool = False,
        goal: object = None,
        is_goal: GoalTest | None = None,
    ) -> None:
        super().__init__(
            venv,
            knowledge,
            scale,
            distance=distance,
            explore=explore,
            directed=directed,
            state_key=state_key,
            frozen=frozen,
            goal=goal,
            is_goal=is_goal,
        )
        is_transposed = any(isinstance(layer, VecTransposeImage) and not layer.skip for layer in layers(venv))
        known_space = getattr(self.term.knowledge, "observation_space", venv.observation_space)
        if is_transposed and known_space != venv.observation_space:
            raise ValueError(
                "VecTransposeImage changes every state, so shaping would not find them in a graph of the environment's "
                "own images; use the order VecTransposeImage(VecProgressShaping(venv))"
            )
