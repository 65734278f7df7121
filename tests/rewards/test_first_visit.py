import tracemalloc
import warnings

import gymnasium as gym
import minigrid.wrappers
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import CLIFF, grid
from minigrid.wrappers import NoDeath, RGBImgPartialObsWrapper, SymbolicObsWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from gym_transfer.sb3_ext import BonusCallback, VecNeighborCountBonus
from gym_transfer.wrappers import FirstVisitBonus, NeighborCountBonus, OneHotView, RecordStateKey, freeze

LEFT, RIGHT = 0, 1
DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"


def wander(env, episodes, seed=0):
    rng = np.random.default_rng(seed)
    env.reset(seed=seed)
    for _ in range(episodes):
        while not any(env.step(int(rng.integers(min(4, env.action_space.n))))[2:4]):
            pass
        env.reset()


def test_each_episode_pays_once_for_each_new_state():
    env = FirstVisitBonus(grid(["S..G"], reward="constant"), beta=0.5)
    for _ in range(2):
        env.reset()
        steps = [env.step(action) for action in (LEFT, RIGHT, LEFT, RIGHT, RIGHT, RIGHT)]
        assert [step[1] for step in steps] == [0, 0.5, 0, 0, 0.5, 1.5]
        assert [step[4]["intrinsic_reward"] for step in steps] == [0, 1, 0, 0, 1, 1]
        assert steps[-1][4]["extrinsic_return"] == 1
    env.reset()
    with freeze(env):
        assert env.step(RIGHT)[1] == 0
    env.beta = 2
    assert env.step(RIGHT)[1] == 2
    check_env(env, skip_render_check=True)  # unfrozen, unlike lifelong counts
    assert gym.make(env.spec).get_wrapper_attr("beta") == 0.5


def test_on_minigrid_it_pays_for_places_and_for_carrying_but_not_for_turning():
    env = FirstVisitBonus(OneHotView(gym.make(DOOR_KEY)), beta=1)
    base, rng, seen = env.unwrapped, np.random.default_rng(0), set()
    env.reset(seed=0)
    seen.add((*base.agent_pos, False))
    for action in rng.integers(5, size=200):  # with no toggle, the door stays shut
        reward, place = env.step(action)[1], (*base.agent_pos, base.carrying is not None)
        assert reward == (place not in seen)
        seen.add(place)
    assert {place[2] for place in seen} == {False, True}


def test_memory_stays_the_same_on_redrawn_levels():
    env = FirstVisitBonus(gym.make("MiniGrid-MultiRoom-N2-S4-v0"))
    wander(env, 3)
    tracemalloc.start()
    wander(env, 20)
    ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/gym_transfer/*")])
    tracemalloc.stop()
    assert sum(stat.size for stat in ours.statistics("filename")) < 2_000


@pytest.mark.slow
@pytest.mark.parametrize("kind", [DummyVecEnv, SubprocVecEnv])
@pytest.mark.parametrize("inside", [False, True])
def test_it_runs_in_workers_and_logged_returns_stay_extrinsic(kind, inside):
    def make():
        env = grid(["S.........G"], max_episode_steps=8)
        return FirstVisitBonus(Monitor(env) if inside else env, beta=5.0)

    venv = make_vec_env(make, 2, vec_env_cls=kind)  # which adds a Monitor outside
    model = PPO("MlpPolicy", venv, n_steps=32, batch_size=64, seed=0).learn(64, callback=BonusCallback())
    assert len(model.ep_info_buffer) == 8
    assert {episode["r"] for episode in model.ep_info_buffer} == {0}
    assert model.rollout_buffer.rewards.max() >= 5
    freeze(venv)
    venv.reset()
    assert not venv.step(np.array([RIGHT, RIGHT]))[1].any()
    venv.close()


def test_bad_set_ups_are_named():
    with pytest.raises(TypeError, match="wrap each of its environments"):
        FirstVisitBonus(make_vec_env(grid))
    with pytest.raises(ValueError, match="continuous"):
        FirstVisitBonus(gym.make("MountainCar-v0"))
    with pytest.raises(ValueError, match="beta"):
        FirstVisitBonus(grid(), beta=-1)


def test_lifelong_counts_point_here_when_the_world_is_redrawn():
    def level():
        return RecordStateKey(OneHotView(gym.make("MiniGrid-MultiRoom-N2-S4-v0", max_steps=10)))

    with pytest.warns(UserWarning, match="FirstVisitBonus") as caught:
        wander(NeighborCountBonus(level()), 200)
    assert len(caught) == 1
    venv = VecNeighborCountBonus(DummyVecEnv([level] * 4))
    venv.reset()
    with pytest.warns(UserWarning, match="FirstVisitBonus"):
        for _ in range(200):
            venv.step(np.full(4, 2))


@pytest.mark.parametrize("options", [{}, {"start": "random"}, {"start": "random", "size": 101}])
def test_lifelong_counts_keep_quiet_in_a_fixed_world(options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        wander(env := NeighborCountBonus(gym.make("GymTransfer/FourRooms-v0", **options)), 130)
    assert env.graph.n_states > 100


@pytest.mark.parametrize("colors", [False, True])
def test_the_view_agrees_with_minigrids_own(colors):
    ours, theirs = OneHotView(gym.make(DOOR_KEY), colors), minigrid.wrappers.OneHotPartialObsWrapper(gym.make(DOOR_KEY))
    ours.reset(seed=0), theirs.reset(seed=0)
    for action in np.random.default_rng(0).integers(6, size=100):
        flags, image = ours.step(action)[0], theirs.step(action)[0]["image"]
        wanted = image if colors else np.delete(image, np.s_[11:17], axis=2)
        assert flags in ours.observation_space
        np.testing.assert_array_equal(flags.reshape(7, 7, -1), np.pad(wanted, ((0, 0), (0, 0), (0, 1))))


def test_the_view_reads_other_symbolic_images_and_refuses_pixels():
    wrappers = minigrid.wrappers
    for wrapper, cells in [
        (wrappers.FullyObsWrapper, 25),
        (wrappers.ImgObsWrapper, 49),
        (wrappers.ViewSizeWrapper, 49),
    ]:
        env = OneHotView(wrapper(gym.make(DOOR_KEY)))
        env.reset(seed=0)
        for _ in range(4):  # every heading
            assert env.step(0)[0].reshape(cells, -1).sum(axis=1).tolist() == [2] * cells
    for env in (wrappers.RGBImgPartialObsWrapper(gym.make(DOOR_KEY)), grid()):
        with pytest.raises(ValueError, match="symbolic image"):
            OneHotView(env)


@pytest.mark.parametrize("between", [lambda env: env, type("UsersOwn", (gym.Wrapper,), {})])
def test_a_cancelled_termination_is_no_reset(between):
    env = NoDeath(FirstVisitBonus(between(gym.make("GymTransfer/MiniGrid-Grid-v0", layout=["SH", ".G"]))), ("lava",))
    env.reset(seed=0)
    into_the_lava_and_back = [2, 0, 0, 2, 0, 0] * 3
    assert [env.step(action)[4]["intrinsic_reward"] for action in into_the_lava_and_back] == [1] + [0] * 17


def test_stepping_on_after_a_termination_is_a_step_in_toy_text_too():
    env = NeighborCountBonus(gym.make("FrozenLake-v1", desc=["SH"], is_slippery=False))
    env.reset(seed=0)
    assert [env.step(2)[4]["intrinsic_reward"] for _ in range(4)] == pytest.approx(np.arange(1, 5) ** -0.5)


def test_images_with_other_channels_are_refused():
    for wrap in (SymbolicObsWrapper, lambda env: RGBImgPartialObsWrapper(env, tile_size=1)):
        with pytest.raises(ValueError, match="channels object, colour and state"):
            OneHotView(gym.Wrapper(wrap(gym.make("MiniGrid-Empty-5x5-v0"))))
    env = gym.make("MiniGrid-Empty-5x5-v0")
    scaled = gym.wrappers.TransformObservation(env, lambda seen: seen | {"image": 20 * seen["image"]}, None)
    with pytest.raises(ValueError, match="none of MiniGrid's codes"):
        OneHotView(scaled).reset(seed=0)


def test_the_first_pick_up_and_the_first_open_door_of_an_episode_pay_once():
    env = FirstVisitBonus(gym.make(DOOR_KEY), beta=0, event_beta=0.25)
    base = env.unwrapped

    def face(kind):
        position = next(number for number, thing in enumerate(base.grid.grid) if thing and thing.type == kind)
        row, column = divmod(position, base.width)
        base.agent_pos, base.agent_dir = ((column - 1, row), 0)

    for _ in range(2):
        env.reset(seed=0)
        face("key")
        assert [env.step(action)[1] for action in (3, 4, 3)] == [0.25, 0, 0]  # pick up, drop, pick up
        face("door")
        assert [env.step(5)[1] for _ in range(3)] == [0.25, 0, 0]  # open, close, open


def test_events_of_any_environment_add_to_first_visits_and_those_of_the_start_or_while_frozen_do_not_pay():
    def beyond(env):
        return set(range(env.unwrapped.s + 1))

    env = FirstVisitBonus(grid(["S....G"]), beta=0.5, event_beta=2, events=beyond)
    env.reset()
    assert [env.step(action)[1] for action in (LEFT, RIGHT, LEFT, RIGHT)] == [0, 2.5, 0, 0]
    with freeze(env):
        assert env.step(RIGHT)[1] == 0
    assert [env.step(action)[1] for action in (2, RIGHT)] == [0, 2.5]
    assert gym.make(env.spec).term.event_beta == 2


def test_events_that_could_not_pay_are_refused():
    with pytest.raises(ValueError, match="needs events="):
        FirstVisitBonus(grid(), event_beta=0.1)
    with pytest.raises(ValueError, match="event_beta is 0"):
        FirstVisitBonus(grid(), events=lambda env: set())
    with pytest.raises(TypeError, match="must return a set"):
        FirstVisitBonus(grid(), event_beta=0.1, events=lambda env: "open").reset()


def test_a_fading_bonus_falls_with_each_win_and_comes_back_with_each_loss():
    env = FirstVisitBonus(gym.make("GymTransfer/Grid-v0", layout=["HS.G"]), 1.0, fade=True)

    def first_payment_and_then(*actions):
        env.reset()
        payment = env.step(1)[1]
        for action in actions:
            env.step(action)
        return payment

    payments = [first_payment_and_then(1), first_payment_and_then(1), first_payment_and_then(0, 0)]
    payments.append(first_payment_and_then())
    np.testing.assert_allclose(payments, [1, 0.9**2, 0.81**2, (1 - 0.19 * 0.9) ** 2])
    assert gym.make(env.spec).term.fading is not None


def test_a_fading_bonus_says_so_if_no_ending_pays():
    env = FirstVisitBonus(gym.make(CLIFF), fade=True)
    with pytest.warns(UserWarning, match="has not faded"):
        for _ in range(30):
            env.reset()
            for action in [0, *[1] * 11, 2]:
                env.step(action)
