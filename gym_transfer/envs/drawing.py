"""Our maps in MiniGrid's tiles. Importing this loads pygame."""

import numpy as np
import pygame
from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Goal, Lava, Wall

from gym_transfer.envs.layout import Layout


def to_minigrid(layout: Layout, goals: np.ndarray, border: int = 0) -> Grid:
    """The map as a MiniGrid grid, with lava for holes, inside ``border`` extra rings of wall."""
    walls = np.pad(layout.walls, border, constant_values=True)
    grid = Grid(max(3, walls.shape[1]), max(3, walls.shape[0]))  # MiniGrid allows nothing smaller
    things = [
        (Wall, np.argwhere(walls)),
        (Lava, layout.cells[layout.holes] + border),
        (Goal, layout.cells[goals] + border),
    ]
    for thing, cells in things:
        for row, column in cells.tolist():
            grid.set(column, row, thing())
    return grid


def draw_frame(layout: Layout, goals: np.ndarray, agent: int) -> np.ndarray:
    """An RGB picture. The agent has no heading, so it is a red ball."""
    rows, columns = layout.walls.shape
    tile = int(np.clip(1024 // max(rows, columns), 4, 32))
    grid = to_minigrid(layout, goals)
    row, column = layout.cell(agent)
    grid.set(column, row, Ball("red"))
    frame = grid.render(tile, agent_pos=(-1, -1), agent_dir=None)
    return frame[: rows * tile, : columns * tile]  # a tiny map was padded to MiniGrid's least size


class Window:
    """A window that shows frames at a steady rate."""

    def __init__(self, frame: np.ndarray, fps: int) -> None:
        pygame.display.init()
        pygame.display.set_caption("gym-transfer")
        self.screen = pygame.display.set_mode((frame.shape[1], frame.shape[0]))
        self.clock = pygame.time.Clock()
        self.fps = fps

    def show(self, frame: np.ndarray) -> None:
        self.screen.blit(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (0, 0))
        pygame.event.pump()
        self.clock.tick(self.fps)
        pygame.display.flip()

    def close(self) -> None:
        pygame.display.quit()
