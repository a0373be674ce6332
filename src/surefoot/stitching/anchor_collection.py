"""Collects anchors from two worlds, by rendering each state twice, recoloring, or replaying actions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefoot.common.errors import SurefootError, check_choice
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import Rollout, collect_rollout
from surefoot.policies.base import Policy
from surefoot.policies.onnx.split_policy import SplitPolicy
from surefoot.stitching.anchor_policies import ActionReplayPolicy, PerturbedPolicy
from surefoot.stitching.anchors import Anchors, check_anchor_count
from surefoot.stitching.recoloring import recolour
from surefoot.worlds.base import VectorEnv, World
from surefoot.worlds.capabilities import HasLooks, can_share_env, require_camera

ANCHOR_METHODS = ("render", "recolour", "replay")
NUM_ENVS = 8
ANCHOR_INTERVAL = 4  # steps between anchors, rounded to a multiple of the frame stride
MIN_SYNCHRONIZED_FRACTION = 0.1  # of the replayed steps
MAX_RECOLOR_ERROR = 4.0  # mean absolute difference from the rendered image, in levels of 0 to 255


class _ObservationRecorder:
    """Records the observations of `world` during a rollout. Images are rendered every `interval` steps."""

    def __init__(self, world: World, interval: int) -> None:
        self._world = world
        self._camera = require_camera(world) if world.image_shape else None
        self._interval = interval
        self._step_index = 0
        self._images: list[np.ndarray] = []

    def record_step(self, env: VectorEnv) -> None:
        if self._camera and self._step_index % self._interval == 0:
            self._images.append(self._camera.render_images(env))
        self._step_index += 1

    def get_observations(self, rollout: Rollout, steps: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        """Return the observations at `steps` (num_anchors, num_frames) of `env_indices` (num_anchors,)."""
        world = self._world
        if not self._camera:
            signals = Signals(world.signal_columns, rollout.signals[steps, env_indices[:, None]])
            return signals.stack(world.observation)
        return np.array(
            [
                [self._images[step // self._interval][env_index] for step in stack_steps]
                for stack_steps, env_index in zip(steps, env_indices, strict=True)
            ]
        )


class _ReplayComparison(NamedTuple):
    """How long a replay matched the original rollout."""

    synchronized_steps: np.ndarray  # (num_envs,) before the replay diverges or either episode ends
    is_verifiable: bool  # false if no compared quantity could have revealed a divergence


def parse_anchor_method(value: object) -> str | None:
    """Return the member of ANCHOR_METHODS that `value` names, in any case or spelling, or None."""
    method = value.lower().replace("color", "colour") if isinstance(value, str) else None
    return method if method in ANCHOR_METHODS else None


def collect_anchors(
    encoder_world: World, controller_world: World, method: str, driver: Policy | None, count: int, seed: int
) -> Anchors:
    """Return `count` anchors, evenly spaced along episodes of `driver` in `controller_world`.

    `method` is one of ANCHOR_METHODS. If `driver` reads a stack of frames, each anchor is a stack too.
    """
    check_anchor_count(count)
    method = parse_anchor_method(method) or method
    _check_anchor_method(encoder_world, controller_world, method)
    if encoder_world.has_builtin_reward and controller_world.has_builtin_reward:
        encoder_world = encoder_world.with_training_rules()
        controller_world = controller_world.with_training_rules()
    frame_offsets, render_interval, anchor_interval = _compute_sampling_schedule(driver)
    max_steps = controller_world.episode_steps
    rng = np.random.default_rng([seed, 1])  # a separate stream from evaluation's initial states
    encoder_batches: list[np.ndarray] = []
    controller_batches: list[np.ndarray] = []
    total_steps = 0
    usable_steps = 0
    is_verifiable = True
    while sum(map(len, controller_batches)) < count:
        initial_states = controller_world.sample_initial_states(rng, NUM_ENVS)
        controller_recorder = _ObservationRecorder(controller_world, render_interval)
        encoder_recorder = _ObservationRecorder(encoder_world, render_interval)
        recorders = [controller_recorder, encoder_recorder] if method == "render" else [controller_recorder]
        policy = PerturbedPolicy(controller_world, driver, rng)
        rollout = _record_rollout(controller_world, policy, initial_states, max_steps, recorders)
        encoder_rollout = rollout
        lengths = rollout.lengths
        if method == "replay":
            replay = ActionReplayPolicy(encoder_world, rollout)
            encoder_rollout = _record_rollout(
                encoder_world, replay, initial_states, max_steps, [encoder_recorder]
            )
            lengths, is_verifiable = _compare_replay(rollout, encoder_rollout)
        total_steps += rollout.lengths.sum()
        usable_steps += lengths.sum()
        if usable_steps <= MIN_SYNCHRONIZED_FRACTION * total_steps:
            raise SurefootError(
                f"the replay diverges after {np.median(lengths):.0f} steps, so its frames are not paired; "
                "the worlds differ in physics, rewards or initial states. Render the anchors instead"
            )
        is_anchor = np.arange(0, len(rollout.signals), anchor_interval) < lengths[:, None]
        env_indices, anchor_indices = np.nonzero(is_anchor)
        steps = np.maximum(anchor_interval * anchor_indices[:, None] + frame_offsets, 0)
        controller_batches.append(controller_recorder.get_observations(rollout, steps, env_indices))
        if method != "recolour":
            encoder_batches.append(encoder_recorder.get_observations(encoder_rollout, steps, env_indices))

    controller_obs = _subsample_anchors(controller_batches, count)
    if method == "recolour":
        encoder_obs = _recolor_images(controller_obs, controller_world, encoder_world)
    else:
        encoder_obs = _subsample_anchors(encoder_batches, count)
    notes = []
    if usable_steps < total_steps:
        notes.append(
            f"the replay diverged, so anchors come only from the {usable_steps / total_steps:.0%} of steps "
            "before that"
        )
    if not is_verifiable:
        notes.append("these worlds' rewards and observations cannot show whether the replay diverged")
    return Anchors(encoder_obs, controller_obs, tuple(notes))


def _check_anchor_method(encoder_world: World, controller_world: World, method: str) -> None:
    check_choice("anchor method", method, ANCHOR_METHODS)
    if method == "replay":
        if (
            encoder_world.actions != controller_world.actions
            or encoder_world.period != controller_world.period
        ):
            raise SurefootError(
                f"{encoder_world.name} and {controller_world.name} differ in their actions or control "
                "period, so one cannot replay the other's actions"
            )
    elif not can_share_env(encoder_world, controller_world):
        raise SurefootError(
            f"the anchor method {method!r} needs two looks of one built-in pixel world, not "
            f"{encoder_world.name} and {controller_world.name}; use 'replay', or pass paired arrays"
        )


def _compute_sampling_schedule(driver: Policy | None) -> tuple[np.ndarray, int, int]:
    """Return the frame offsets (num_frames,), the render interval and the anchor interval, in steps."""
    if not isinstance(driver, SplitPolicy) or driver.encoder_controller.num_frames == 1:
        return np.zeros(1, dtype=int), ANCHOR_INTERVAL, ANCHOR_INTERVAL
    stride = driver.encoder_controller.frame_stride
    frame_offsets = stride * np.arange(1 - driver.encoder_controller.num_frames, 1)
    return frame_offsets, stride, max(1, ANCHOR_INTERVAL // stride) * stride


def _record_rollout(
    world: World,
    policy: Policy,
    initial_states: np.ndarray,
    max_steps: int,
    recorders: Sequence[_ObservationRecorder],
) -> Rollout:
    def record_step(env: VectorEnv, _is_alive: np.ndarray) -> None:
        for recorder in recorders:
            recorder.record_step(env)

    return collect_rollout(world, policy, initial_states, max_steps, step_callback=record_step)


def _subsample_anchors(batches: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Return `count` evenly spaced rows of `batches`, without the frame axis if there is one frame."""
    stacks = np.concatenate(batches)
    rows = np.linspace(0, len(stacks) - 1, count).round().astype(int)
    return stacks[rows] if stacks.shape[1] > 1 else stacks[rows, 0]


def _compare_replay(original: Rollout, replay: Rollout) -> _ReplayComparison:
    """Find where each replayed episode diverges from the original.

    A Gymnasium world's state is its observation followed by its reward. Two such worlds may have different
    sensors, so only the rewards and the entries that started equal are compared. Other worlds are compared
    by their whole state.
    """
    state_dim = min(original.states.shape[-1], replay.states.shape[-1])
    states = original.states[..., -state_dim:]
    is_equal = np.isclose(states, replay.states[..., -state_dim:], rtol=1e-4, atol=1e-4)
    is_verifiable = True
    if isinstance(original.world, HasLooks) and isinstance(replay.world, HasLooks):
        is_equal = is_equal[..., :-1]  # the two worlds' rules may give different rewards
    elif original.world.has_builtin_reward:
        is_shared_sensor = is_equal[0].all(axis=0) & (np.ptp(states[0], axis=0) > 0)
        is_equal = is_equal[..., np.append(is_shared_sensor[:-1], True)]
        rewards = states[1:, :, -1][original.valid_mask[1:]]
        is_verifiable = bool(is_shared_sensor.any() or np.ptp(rewards))
    equal_steps = np.logical_and.accumulate(is_equal.all(axis=-1)).sum(axis=0)
    lengths = np.minimum(original.lengths, replay.lengths)
    return _ReplayComparison(np.minimum(equal_steps, lengths), is_verifiable)


def _recolor_images(images: np.ndarray, source_world: World, target_world: World) -> np.ndarray:
    """Return `images` in the palette of `target_world`, after checking the result on one rendered frame."""
    assert isinstance(source_world, HasLooks) and isinstance(target_world, HasLooks)
    palettes = [world.palettes[world.look] for world in (source_world, target_world)]
    env = source_world.create_env(1)
    env.reset(np.zeros((1, 1), dtype=int))
    for _ in range(round(1 / source_world.period)):  # CarRacing zooms in during its first second
        env.step(np.eye(1, len(source_world.actions)))
    recolored = recolour(require_camera(source_world).render_images(env), *palettes)
    rendered = require_camera(target_world).render_images(env)
    if np.abs(recolored - rendered.astype(int)).mean() > MAX_RECOLOR_ERROR:
        raise SurefootError("these looks differ by more than their colors; render or replay the anchors")
    return recolour(images, *palettes)
