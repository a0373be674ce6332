"""Zero-shot returns of a Walker model in Surefoot, and of its ONNX export in unmodified dm_control.

Both start from dm_control's initial states.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from dm_control import suite
from measuring import WALKER_TASKS, print_hardware, print_record, summarize_samples

import surefoot as sf
from surefoot.evaluation.rollout import collect_rollout
from surefoot.worlds.tasks import resolve_reward

EPISODE_STEPS = 1000  # dm_control's time limit


def run_dm_control_episode(onnx_path, task, seed):
    """Return the initial state and the return of one episode."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_path, options)
    env = suite.load("walker", "stand" if task == "flip" else task, {"random": seed})
    time_step = env.reset()
    initial_state = env.physics.get_state()
    episode_return = 0.0
    while not time_step.last():
        obs = np.concatenate([np.ravel(term) for term in time_step.observation.values()], dtype=np.float32)
        time_step = env.step(session.run(None, {"obs": obs[None]})[0][0])
        reward = time_step.reward
        if task == "flip":  # dm_control has no such task, so its stand reward is scaled by angular momentum
            momentum = env.physics.named.data.subtree_angmom["torso"][1]
            reward *= (5 * np.clip(momentum / 5, 0, 1) + 1) / 6
        episode_return += reward
    return initial_state, episode_return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="walker")
    parser.add_argument("--episodes", type=int, default=20)
    arguments = parser.parse_args()
    model = sf.load(arguments.model)
    mean_returns = []
    for task in WALKER_TASKS:
        policy = model.prompt(task)
        with tempfile.TemporaryDirectory() as directory:
            onnx_path = Path(directory, "policy.onnx")
            policy.export(onnx_path)
            episodes = [run_dm_control_episode(onnx_path, task, seed) for seed in range(arguments.episodes)]
        initial_states, dm_control_returns = zip(*episodes, strict=True)
        rollout = collect_rollout(model.world, policy, np.array(initial_states), EPISODE_STEPS)
        surefoot_returns = rollout.compute_rewards(resolve_reward(task, model.world)).sum(axis=0)
        mean_returns.append([surefoot_returns.mean(), np.mean(dm_control_returns)])
        print_record(
            task=task,
            surefoot=summarize_samples(surefoot_returns),
            onnx_in_dm_control=summarize_samples(dm_control_returns),
            fit=round(policy.evidence["fit"], 3),
        )
    surefoot_mean, dm_control_mean = np.mean(mean_returns, axis=0)
    print_record(task="mean", surefoot=round(surefoot_mean), onnx_in_dm_control=round(dm_control_mean))
    print_hardware()


if __name__ == "__main__":
    main()
