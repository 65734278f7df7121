"""Grid games for the rule world, each with another way to show its state."""

from copy import deepcopy
from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import gym_transfer as gt
from gym_transfer.wrappers import FullView

MOVES = [(0, -1), (1, 0), (0, 1), (-1, 0)]


class TextGame(gym.Env):
    """Levels are lists of rows, of one size. A step may slip to either side."""

    def __init__(self, levels, slip=0.0, max_steps=150):
        self.levels, self.slip, self.max_steps = levels, slip, max_steps
        self.size = (len(levels[0]), len(levels[0][0]))
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cells = np.array([list(row) for row in self.levels[self.np_random.integers(len(self.levels))]])
        self.at = tuple(np.argwhere(self.cells == "@")[0])
        self.cells[self.at] = " "
        self.held, self.facing, self.n_steps = 0, 0, 0
        return self.observe(), {}

    def beside(self, cell, direction):
        row, column = cell[0] + MOVES[direction][0], cell[1] + MOVES[direction][1]
        return (row, column) if 0 <= row < self.size[0] and 0 <= column < self.size[1] else None

    def step(self, action):
        if action < 4 and self.np_random.random() < self.slip:
            action = (action + self.np_random.choice([1, 3])) % 4
        reward, terminated = self.play(action)
        self.n_steps += 1
        return self.observe(), reward, terminated, self.n_steps >= self.max_steps, {}


class Cellar(TextGame):
    """One channel, in which the avatar hides its cell. Keys are counted, and a door uses one up. A boulder can be
    pushed, and fills a pit. The exit lets the avatar in once all gems are taken."""

    SYMBOLS = " #@kDo~gE"

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.observation_space = spaces.Dict(map=spaces.Box(0, 8, self.size, np.int64), keys=spaces.Discrete(6))

    def observe(self):
        grid = np.vectorize(self.SYMBOLS.index)(self.cells)
        grid[self.at] = 2
        return {"map": grid, "keys": self.held}

    def play(self, action):
        ahead = self.beside(self.at, action)
        thing = self.cells[ahead]
        if thing == "o" and self.cells[beyond := self.beside(ahead, action)] in " ~":
            self.cells[beyond] = "o" if self.cells[beyond] == " " else " "
        elif thing == "D" and self.held:
            self.held -= 1
        elif thing == "k":
            self.held += 1
        elif thing in "#oD" or (thing == "E" and (self.cells == "g").any()):
            return 0.0, False
        self.cells[ahead] = " "
        self.at = ahead
        return {"E": 5.0, "g": 1.0, "~": -1.0}.get(thing, 0.0), thing in "E~"


SMALL_CELLARS = [
    ["#######", "#@ k g#", "# o ###", "# ~ DE#", "#g  ###", "#######"],
    ["#######", "#E  ###", "#gk~o@#", "##D#  #", "#g k  #", "#######"],
    ["#######", "#g#k  #", "#D# o #", "#  @  #", "#kE g~#", "#######"],
]
LARGE_CELLAR = [
    "###############",
    "#@  k #  g #g #",
    "# k   D    ## #",
    "#  k  # o  ~  #",
    "###D#####  ####",
    "#g    g #  D  #",
    "#  ~~   #g # E#",
    "###############",
]


class Woodcutter(TextGame):
    """One-hot channels and no outer wall. Each move also turns the avatar, and a fifth action uses what it faces: it
    fells a tree, or spends two logs on a bridge."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.action_space = spaces.Discrete(5)
        self.observation_space = spaces.Dict(
            view=spaces.MultiBinary((*self.size, 5)), facing=spaces.Discrete(4), logs=spaces.Discrete(10)
        )

    def observe(self):
        view = np.stack([self.cells == letter for letter in "#T~@G"], axis=2).astype(np.int8)
        view[self.at][3] = 1
        return {"view": view, "facing": self.facing, "logs": self.held}

    def play(self, action):
        self.facing = self.facing if action == 4 else int(action)
        ahead = self.beside(self.at, self.facing)
        thing = "#" if ahead is None else self.cells[ahead]
        if action < 4 and thing in " G":
            self.at = ahead
            return float(thing == "G"), thing == "G"
        if action == 4 and (thing == "T" or (thing == "~" and self.held >= 2)):
            self.held += 1 if thing == "T" else -2
            self.cells[ahead] = " "
        return 0.0, False


SMALL_WOODS = [["@ T~G", " T ~ ", "T #~ "], ["G~ T ", " ~ @T", "#~T  "], ["T@ TT", "~~~~#", " G   "]]
LARGE_WOOD = ["@  T  ~  #  ~ ", " T #  ~ T   ~ ", "   #T ~   T ~G", "#     ~     ~ "]


class Lake(TextGame):
    """Ground and avatar in two channels. With a ghost, a third shows something that drifts by itself."""

    def __init__(self, *arguments, ghost=False, **options):
        super().__init__(*arguments, **options)
        self.ghost = ghost
        self.observation_space = spaces.Box(0, 3, (*self.size, 2 + ghost), np.uint8)

    def observe(self):
        grid = np.zeros(self.observation_space.shape, np.uint8)
        grid[..., 0] = np.vectorize(" #HG".index)(self.cells)
        grid[self.at][1] = 1
        if self.ghost:
            grid[0, self.n_steps % self.size[1], 2] = 1
        return grid

    def play(self, action):
        ahead = self.beside(self.at, action)
        if ahead is not None and self.cells[ahead] != "#":
            self.at = ahead
        return float(self.cells[self.at] == "G"), self.cells[self.at] in "HG"


SMALL_LAKE = ["    #", " @ H ", " #   ", "   G "]
LARGE_LAKE = ["@       ", "        ", "   H    ", "     H  ", "   H    ", " HH   H ", " H  H H ", "   H   G"]


def minigrid(name, **options):
    return FullView(gym.make(f"minigrid:MiniGrid-{name}-v0", **options))


def sokoban(levels=None, **options):
    return gym.make("GymTransfer/Sokoban-v0", levels=levels, **options)


def explored(env, steps, seed=0, **settings):
    world = gt.RuleWorld(env.observation_space, env.action_space, **settings)
    return gt.Explorer(env, world, seed=seed).learn(steps).world


SOURCES = {
    "door": lambda: (minigrid("DoorKey-6x6"), 500),
    "sokoban": lambda: (sokoban(), 600),
    "cellar": lambda: (Cellar(SMALL_CELLARS), 700),
    "wood": lambda: (Woodcutter(SMALL_WOODS), 500),
    "lake": lambda: (Lake([SMALL_LAKE]), 100),
}


@cache
def _learned(name):
    world = explored(*SOURCES[name]())
    world.catch_up()
    return world


def learned(name):
    """A copy of a world that an Explorer has taught one of the games."""
    return deepcopy(_learned(name))
