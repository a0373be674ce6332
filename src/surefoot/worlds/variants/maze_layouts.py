"""Maze layouts by variant. A layout is a Boolean array (num_rows, num_columns) that is true in walls."""

import numpy as np
from scipy import ndimage
from scipy.sparse import csgraph


def _make_empty_room(size: int) -> np.ndarray:
    return np.pad(np.zeros((size - 2, size - 2), dtype=bool), 1, constant_values=True)


def generate_doors(variant: int) -> np.ndarray:
    """Return a 9 x 9 layout with walls in columns 3 and 5, each with one door.

    `variant` indexes a fixed permutation of the 49 pairs of doors.
    """
    walls = _make_empty_room(9)
    walls[:, [3, 5]] = True
    left_door, right_door = divmod(np.random.default_rng(0).permutation(49)[variant], 7)
    walls[1 + left_door, 3] = False
    walls[1 + right_door, 5] = False
    return walls


def generate_four_rooms(variant: int) -> np.ndarray:
    """Return an 11 x 11 layout with two crossing walls, each at an index from 3 to 7, and four doors."""
    rng = np.random.default_rng([variant, 1])
    walls = _make_empty_room(11)
    row, column = rng.integers(3, 8, size=2)
    walls[row] = True
    walls[:, column] = True
    walls[row, rng.integers([1, column + 1], [column, 10])] = False
    walls[rng.integers([1, row + 1], [row, 10]), column] = False
    return walls


def generate_random_obstacles(variant: int) -> np.ndarray:
    """Return an 8 x 8 layout with 10 inner walls, free corners, and all free cells connected."""
    rng = np.random.default_rng([variant, 2])
    while True:
        walls = _make_empty_room(8)
        walls.flat[rng.choice(np.flatnonzero(~walls), 10, replace=False)] = True
        if not walls[1::5, 1::5].any() and ndimage.label(~walls)[1] == 1:
            return walls


def compute_shortest_paths(walls: np.ndarray) -> np.ndarray:
    """Return `next_cells[goal, cell]`, the next cell on a shortest path, with cells in row-major order.

    An entry is negative if `cell` is `goal` or cannot reach it.
    """
    cells = np.argwhere(np.ones_like(walls))
    is_free = ~walls.ravel()
    is_adjacent = np.abs(cells[:, None] - cells).sum(axis=-1) == 1
    return csgraph.shortest_path(is_adjacent & is_free & is_free[:, None], return_predecessors=True)[1]
