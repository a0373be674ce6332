"""Mazes with unobserved walls: the agent observes its position, and detects a wall only by collision.

A position is (row, column), with cell centers at integers. The observation is a one-hot encoding of each
coordinate, interpolated linearly between cell centers.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from surefoot.common.settings import (
    FB_METHODS,
    OFF_POLICY_METHODS,
    AgentSettings,
    BeliefSettings,
    FbSettings,
    HilpSettings,
    PretrainSettings,
)
from surefoot.worlds.base import DatasetSize, StepResult
from surefoot.worlds.variants import maze_layouts
from surefoot.worlds.variants.base import VariantWorld

GRID_MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
_GRID_DISPLACEMENTS = np.array([*GRID_MOVES.values()])
POINT_MASS_SPEED = 0.3  # cells per step along each axis, at an action of 1
SCRIPTED_ACTION_NOISE_STD = 0.7
FOUR_ROOMS_SETTINGS = PretrainSettings(
    features=HilpSettings(dimensions=96, hidden=(256,), readout=0, updates=400),
    agent=AgentSettings(horizon=10, steps=1, rate=0.002, slowing=4000),
    belief=BeliefSettings(
        encoder="pooling", window=150, updates=1200, patchwork=0.7, unwitnessed="mixed", summary=32
    ),
    fb=FbSettings(orthonormality=1000, latents=64),
    prior_share=0,
    imagined=0,
)
POINT_MASS_SETTINGS = PretrainSettings(
    features=HilpSettings(dimensions=16, hidden=(64,)),
    agent=AgentSettings(
        actor=(256, 256), critic=(32, 32), batch=512, horizon=15, rate=0.002, slowing=4000, cloning=1000
    ),
    belief=BeliefSettings(encoder="pooling", window=150, updates=800, patchwork=0.7, unwitnessed="own"),
    fb=FbSettings(goals=0.95, hindsight=1, orthonormality=1000),
)

ScriptedPolicy = Callable[[np.ndarray], np.ndarray]  # positions (num_envs, 2) to actions


class Maze(VariantWorld):
    """A grid world with four discrete moves. Its scripted policy is a random walk."""

    generate_walls: ClassVar[Callable[[int], np.ndarray]]  # a variant to its layout
    goal_cells: ClassVar[tuple[tuple[int, int], ...]]  # each defines a task
    held_out_variants = range(30, 50)
    scripted_dataset_size = DatasetSize(num_episodes=500, episode_steps=1999, max_num_envs=500)
    period = 1.0
    episode_steps = 100
    is_discrete = True
    actions = tuple(GRID_MOVES)
    position_signals = ("row", "column")

    def __init__(self, name: str) -> None:
        size = len(type(self).generate_walls(0))
        self._cell_centers = np.arange(size)  # along either axis
        self.ranges = dict.fromkeys(self.position_signals, (1.0, size - 2.0))
        self.tasks = {
            f"reach_{row}_{column}": f"(abs(row - {row}) < 0.5) * (abs(column - {column}) < 0.5)"
            for row, column in self.goal_cells
        }
        observation = [f"{axis}_{index}" for axis in self.position_signals for index in range(size)]
        super().__init__(name, observation, self.position_signals)

    def sample_initial_states(
        self, rng: np.random.Generator, num_envs: int, explore: bool = False
    ) -> np.ndarray:
        """Return positions (num_envs, 2): the top left cell or, with `explore`, random inner cells."""
        if explore:
            return rng.choice(self._cell_centers[1:-1], (num_envs, 2)).astype(float)
        return np.ones((num_envs, 2))

    def encode_positions(self, positions: np.ndarray) -> np.ndarray:
        """Return the observations (batch_size, obs_dim) at `positions` (batch_size, 2)."""
        weights = np.maximum(0, 1 - np.abs(positions[:, :, None] - self._cell_centers))
        return weights.reshape(len(positions), -1)

    def _compute_derived_signals(self, observations: np.ndarray) -> np.ndarray:
        return observations.reshape(len(observations), 2, len(self._cell_centers)) @ self._cell_centers

    def create_env(self, num_envs: int, num_threads: int | None = None) -> "MazeVectorEnv":
        variants, layout_indices = np.unique(self._get_env_variants(num_envs), return_inverse=True)
        layouts = np.stack([type(self).generate_walls(variant) for variant in variants.tolist()])
        rng = self._scripted_policy_rng
        scripted_policy = self._make_scripted_policy(layouts, layout_indices, rng) if rng else None
        return MazeVectorEnv(self, layouts[layout_indices], scripted_policy)

    def _make_scripted_policy(
        self, layouts: np.ndarray, layout_indices: np.ndarray, rng: np.random.Generator
    ) -> ScriptedPolicy:
        """Return the behavior policy of environments whose walls are `layouts[layout_indices]`."""
        return lambda _: rng.random((len(layout_indices), len(GRID_MOVES)))


class MazeVectorEnv:
    """Points in parallel mazes. A `scripted_policy`, if given, replaces the actions passed to `step`."""

    def __init__(self, world: Maze, walls: np.ndarray, scripted_policy: ScriptedPolicy | None) -> None:
        self._world = world
        self._walls = walls  # (num_envs, num_rows, num_columns)
        self._scripted_policy = scripted_policy
        self._positions = np.ones((len(walls), 2))

    def _is_in_wall(self, positions: np.ndarray) -> np.ndarray:
        return self._walls[np.arange(len(positions)), *np.rint(positions).astype(int).T]

    def reset(self, positions: np.ndarray) -> StepResult:
        """Reset to `positions` (num_envs, 2). A position in a wall moves to the nearest free cell."""
        self._positions = np.array(positions, dtype=float)
        for index in np.flatnonzero(self._is_in_wall(self._positions)):
            free_cells = np.argwhere(~self._walls[index])
            self._positions[index] = free_cells[np.abs(free_cells - positions[index]).sum(axis=1).argmin()]
        return self._make_step_result(np.zeros((len(positions), len(self._world.actions))))

    def step(self, actions: np.ndarray) -> StepResult:
        if self._scripted_policy:
            actions = self._scripted_policy(self._positions)
        actions = self._world.project_actions(actions)
        displacements = (
            actions @ _GRID_DISPLACEMENTS if self._world.is_discrete else POINT_MASS_SPEED * actions
        )
        for axis in np.eye(2):  # one axis at a time, so that a point slides along a wall
            next_positions = self._positions + displacements * axis
            is_blocked = self._is_in_wall(next_positions)
            self._positions = np.where(is_blocked[:, None], self._positions, next_positions)
        return self._make_step_result(actions)

    def _make_step_result(self, actions: np.ndarray) -> StepResult:
        states = self._world.encode_positions(self._positions)
        signals = self._world.compute_signals(states, actions).values
        all_false = np.zeros(len(actions), dtype=bool)
        return StepResult(states, signals, terminated=all_false, truncated=all_false, diverged=all_false)


class Doors(Maze):
    """Three corridors, joined by two doors whose rows depend on the variant."""

    generate_walls = maze_layouts.generate_doors
    goal_cells = ((1, 7), (4, 7), (7, 7))
    held_out_variants = range(30, 49)
    num_variants = 49


class FourRooms(Maze):
    """Four rooms, whose walls and doors depend on the variant."""

    generate_walls = maze_layouts.generate_four_rooms
    goal_cells = ((2, 8), (8, 2), (8, 8))
    pretrain_defaults = dict.fromkeys(OFF_POLICY_METHODS, FOUR_ROOMS_SETTINGS)


class PointMass(Maze):
    """A continuous maze whose action is a velocity.

    Its scripted policy follows shortest paths to random cells, with Gaussian action noise.
    """

    generate_walls = maze_layouts.generate_random_obstacles
    goal_cells = ((1, 6), (6, 1), (6, 6))
    episode_steps = 250
    is_discrete = False
    actions = ("down", "right")
    pretrain_defaults = dict.fromkeys(FB_METHODS, POINT_MASS_SETTINGS)

    def _make_scripted_policy(
        self, layouts: np.ndarray, layout_indices: np.ndarray, rng: np.random.Generator
    ) -> ScriptedPolicy:
        cell_positions = np.argwhere(np.ones(layouts.shape[1:]))
        next_cells = np.stack([maze_layouts.compute_shortest_paths(walls) for walls in layouts])
        goals = np.zeros(len(layout_indices), dtype=int)  # cell 0 is a wall, so the first call resamples

        def navigate_to_goals(positions: np.ndarray) -> np.ndarray:
            cells = np.rint(positions).astype(int) @ [layouts.shape[2], 1]
            while (needs_goal := next_cells[layout_indices, goals, cells] < 0).any():
                goals[needs_goal] = rng.integers(len(cell_positions), size=needs_goal.sum())
            directions = cell_positions[next_cells[layout_indices, goals, cells]] - positions
            return directions + SCRIPTED_ACTION_NOISE_STD * rng.normal(size=directions.shape)

        return navigate_to_goals
