"""Features that span the rewards of single task signals, learned on states that cover the task space.

The encoder regresses the principal components of random one-signal rewards. A reward that couples signals,
such as a product of targets, projects onto its marginals, which peak at the same values.
"""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.stats import qmc

from surefoot.nn import Learner, descend
from surefoot.policies.foundation.task_prior import normalize_signals
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.stages.latent import LatentStage
from surefoot.training.control.task_rewards import compute_cauchy_reward
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.pretraining.feature_objective import compute_encoder_learning_rate
from surefoot.worlds.mujoco.simulator import Simulator

SAMPLE_EXTENT = 1.35  # the sample covers this multiple of each range, so that a peak at a bound is unbiased
GRID_EXTENT = 1.15
NUM_GRID_POINTS = 231
NUM_JOINT_STATES = 1024
ARM_CANDIDATES_PER_STATE = 16
NUM_PRIOR_REWARDS = 256
PRIOR_WIDTHS = (0.3, 1.5)
NUM_GRID_CONTEXTS = 32
GRID_SMOOTHING = 4.0  # grid points; it removes the kinks of the encoder's ReLUs
COMPONENTS_PER_SIGNAL = 12
HIDDEN_UNITS_PER_SIGNAL = 64
BATCH_SIZE = 512
LEARNING_RATE = 5e-3


def sample_scaled_signals(num_signals: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return low-discrepancy points (count, num_signals) that fill the sample's extent."""
    points = qmc.Sobol(num_signals, seed=rng).random_base2(int(np.ceil(np.log2(count))))[:count]
    return (SAMPLE_EXTENT * (2 * points - 1)).astype(np.float32)


def sample_task_states(world: Simulator, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return states (count, state_dim) whose task signals are nearly uniform and independent."""
    scaled = sample_scaled_signals(len(world.ranges), count, rng)
    if world.stance is None:
        return _select_arm_states(world, scaled, rng)
    low, high = np.array([*world.ranges.values()]).T
    values = dict(zip(world.ranges, ((high + low + scaled * (high - low)) / 2).T, strict=True))
    states = rng.choice(world.sample_initial_states(rng, NUM_JOINT_STATES, explore=True), count)

    def stack_values(*names: str) -> np.ndarray:
        return np.column_stack([values.get(name, rng.normal(0, 0.1, count)) for name in names])

    tilts = np.clip(stack_values("tilt_x", "tilt_y"), -0.7, 0.7)
    pitch = -np.arcsin(tilts[:, 0])
    tilt = Rotation.from_euler("xy", np.column_stack([np.arcsin(tilts[:, 1] / np.cos(pitch)), pitch]))
    rotation = tilt * Rotation.from_quat(world.home_qpos[3:7], scalar_first=True)
    speed_names = ["speed_x", "speed_y", "speed_z"]
    nq = world.model.nq
    states[:, 2] = values.get("height", world.home_qpos[2])
    states[:, 3:7] = rotation.as_quat(scalar_first=True)
    states[:, nq + 3 : nq + 6] = rotation.inv().apply(stack_values("spin_x", "spin_y", "spin_z"))
    states[:, nq + 6 : nq + world.model.nv] = rng.normal(0, 1, (count, world.model.nv - 6))
    states[:, nq : nq + 3] = 0
    # The speed signals are those of the center of mass, which the joints and the rotation also move.
    offsets = world.compute_signals(states, world.compute_hold_actions(states)).stack(speed_names)
    states[:, nq : nq + 3] = stack_values(*speed_names) - offsets
    return states.astype(np.float32)


def _select_arm_states(world: Simulator, scaled: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return, for each point of `scaled`, a state whose task signals are near it, by random search."""
    model = world.model
    low, high = np.where(model.jnt_limited, model.jnt_range.T, [[-np.pi], [np.pi]])
    states = rng.choice(world.sample_initial_states(rng, NUM_JOINT_STATES, explore=True), len(scaled))
    joint_ids = np.unique(model.actuator_trnid[:, 0])
    columns = model.jnt_qposadr[joint_ids]
    actions = np.tile(world.action_low, (len(states), 1))
    pool = []
    for std in np.geomspace(1.0, 0.05, ARM_CANDIDATES_PER_STATE):
        candidates = states.copy()
        moved = states[:, columns] + rng.normal(0, std, (len(states), len(columns)))
        candidates[:, columns] = np.clip(moved, low[joint_ids], high[joint_ids])
        signals = normalize_signals(world, world.compute_signals(candidates, actions).stack([*world.ranges]))
        pool.append((candidates, signals))
        pool_states, pool_signals = map(np.concatenate, zip(*pool, strict=True))
        states = pool_states[KDTree(pool_signals).query(scaled)[1]]
    return states.astype(np.float32)


def train_additive_encoder(
    num_signals: int, num_updates: int, rng: np.random.Generator, generator: torch.Generator
) -> NumpyMLP:
    """Return the encoder from scaled task signals to features with about unit covariance."""
    grid = np.linspace(-SAMPLE_EXTENT, SAMPLE_EXTENT, NUM_GRID_POINTS)
    centers = rng.uniform(-SAMPLE_EXTENT, SAMPLE_EXTENT, NUM_PRIOR_REWARDS)
    rewards = compute_cauchy_reward(grid[:, None] - centers, rng.uniform(*PRIOR_WIDTHS, NUM_PRIOR_REWARDS))
    components = np.linalg.svd(rewards - rewards.mean(axis=0), full_matrices=False)[0] * np.sqrt(len(grid))
    component_table = torch.from_numpy(components).float()
    component_indices, signal_indices = np.divmod(np.arange(COMPONENTS_PER_SIGNAL * num_signals), num_signals)
    encoder = Learner([num_signals, HIDDEN_UNITS_PER_SIGNAL * num_signals, len(signal_indices)], generator)
    for update_index in range(num_updates):
        grid_indices = rng.integers(len(grid), size=(BATCH_SIZE, num_signals))
        targets = component_table[grid_indices[:, signal_indices], component_indices]
        loss = (encoder(torch.from_numpy(grid[grid_indices]).float())[0] - targets).square().mean()
        descend([encoder], loss, compute_encoder_learning_rate(LEARNING_RATE, update_index, num_updates))
    return to_numpy_mlp(encoder.network)


def create_latent_stage(world: Simulator, encoder: NumpyMLP, rng: np.random.Generator) -> LatentStage:
    """Return the stage that reads setpoints from the latents of `encoder`, which takes scaled signals."""
    num_signals = len(world.ranges)
    grid = np.linspace(-GRID_EXTENT, GRID_EXTENT, NUM_GRID_POINTS, dtype=np.float32)
    contexts = sample_scaled_signals(num_signals, NUM_GRID_CONTEXTS, rng)
    is_varied = np.eye(num_signals, dtype=bool)[:, None, None]
    features = encoder(np.where(is_varied, grid[:, None, None], contexts)).mean(axis=2)
    home = world.home_signals.stack([*world.ranges])[0]
    defaults = np.array(
        [world.posture.get(name, value) for name, value in zip(world.ranges, home, strict=True)]
    )
    return LatentStage(
        grid=grid,
        features=gaussian_filter1d(features, GRID_SMOOTHING, axis=1, mode="nearest"),
        defaults=np.clip(normalize_signals(world, defaults), -1, 1).astype(np.float32),
    )
