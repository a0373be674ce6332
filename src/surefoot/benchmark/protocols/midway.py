"""The dynamics change halfway through an episode, and there is no log. Only the second half is scored."""

from dataclasses import replace

import numpy as np

from surefoot import api
from surefoot.benchmark.cell_evaluation import sample_evaluation_states
from surefoot.benchmark.config import OptionValue
from surefoot.benchmark.protocol_job import Trial
from surefoot.common.commands import CommandSchedule
from surefoot.common.errors import SurefootError, check_choice
from surefoot.common.signals import Signals
from surefoot.common.storage import Record
from surefoot.evaluation.sensor_noise import SensorNoise
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import resolve_reward


def protocol(trial: Trial, context: str = "nominal", **changes: OptionValue) -> tuple[np.ndarray, Record]:
    """Evaluate a context-conditioned model across a change of dynamics.

    Args:
        trial: The cell's model, task, seed and number of episodes.
        context: The policy's dynamics context. "nominal" keeps the nominal one, "online" follows the
            belief, and "told" switches to the true one at the change.
        **changes: The new dynamics, as in `world.vary`.

    Returns:
        The rewards (steps, episodes) after the change, and the evidence.
    """
    model = api.load(trial.model)
    world = require_simulator(model.world, "a dynamics change in mid-episode")
    if not model.told:
        raise SurefootError(
            "a dynamics change in mid-episode needs a model that was trained with dynamics randomization"
        )
    check_choice("context", context, ["nominal", "online", "told"])
    target_dynamics = world.vary(changes).dynamics
    reward = resolve_reward(trial.task, world)
    world = enable_reward_signals(world, reward)
    change_step = world.episode_steps // 2
    policy = model.prompt(trial.task, online=context == "online")
    env = world.create_env(trial.episodes)
    result = env.reset(sample_evaluation_states(world, trial.seed, trial.episodes))
    rng = np.random.default_rng([trial.seed, 2])
    schedule = CommandSchedule.sample(reward.commands, rng, trial.episodes, world.episode_steps, world.period)
    command_frames = schedule.expand_to_frames(world.episode_steps)
    noise_frames = SensorNoise.sample(rng, trial.episodes).generate_frames(policy, world.episode_steps)
    memory = None
    rewards = []
    for step in range(2 * change_step):
        if step == change_step:
            env.set_dynamics(world.dynamics_parameters.compute_model_fields(target_dynamics[None]))
            if context == "told":
                policy = replace(policy, context=model.told.context(target_dynamics))
        obs = Signals(world.signal_columns, result.signals).stack(world.observation)
        if noise_frames is not None:
            obs = obs + noise_frames[step]
        command = {name: values[step + 1] for name, values in command_frames.items()}
        actions, memory = policy.step(obs, memory, command=command or None)
        result = env.step(actions)
        rewards.append(reward(Signals(world.signal_columns, result.signals, command)))
    evidence: dict[str, Record] = {
        "nominal": {},
        "online": {"live_steps": change_step},
        "told": {"given": ["the true dynamics"]},
    }
    return np.array(rewards[change_step:]), evidence[context]
