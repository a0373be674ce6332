"""The geometry of a robot file's `[maze]` table."""

import mujoco
import numpy as np

from surefoot.worlds.mujoco.ground import ALL_CONTACT_BITS
from surefoot.worlds.mujoco.introspection import find_mobile_base, make_data_at_qpos
from surefoot.worlds.mujoco.mjcf.source import compile_spec
from surefoot.worlds.mujoco.robot_file import MazeConfig

WALL_NAME_PREFIX = "maze_wall_"


def compute_cell_centers(maze: MazeConfig, symbols: str) -> np.ndarray:
    """Return the (x, y) centers (num_cells, 2) of the cells with one of `symbols`, in m from cell S.

    Columns run along +x, and the first row has the largest y.
    """
    grid = np.array([list(row) for row in maze.rows])
    rows, columns = (np.argwhere(np.isin(grid, list(symbols))) - np.argwhere(grid == "S")[0]).T
    return maze.cell * np.column_stack([columns, -rows])


def add_maze_walls(spec: mujoco.MjSpec, maze: MazeConfig) -> None:
    """Add a box geom for each wall cell, with cell S centered on the robot's base."""
    model = compile_spec(spec)
    base = find_mobile_base(model)
    origin = make_data_at_qpos(model, model.qpos0).xpos[base.body_id, :2] if base else 0.0
    half_width = maze.cell / 2
    half_height = maze.cell / 4
    for index, (x, y) in enumerate(compute_cell_centers(maze, "#") + origin):
        wall = spec.worldbody.add_geom(name=f"{WALL_NAME_PREFIX}{index}", type=mujoco.mjtGeom.mjGEOM_BOX)
        wall.pos = [x, y, half_height]
        wall.size = [half_width, half_width, half_height]
        wall.rgba = [0.6, 0.6, 0.65, 1]
        wall.contype = 0
        wall.conaffinity = ALL_CONTACT_BITS
        wall.fromto = [np.nan] * 6  # overrides a default geom's fromto
