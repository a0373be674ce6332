"""Plots of Found-adapt on the Walker: return against loss, the latent's path, and a t-SNE of features."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from measuring import WALKER_TASKS, print_hardware, print_record
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

import surefoot as sf
from surefoot.adaptation.baselines import found_adapt
from surefoot.adaptation.target_logs import TargetLogs
from surefoot.evaluation.rollout import collect_rollout
from surefoot.logs.preprocessing import iterate_logs
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.worlds.tasks import resolve_reward

TARGET_GRAVITY = 15  # m/s^2
EVALUATED_UPDATES = [0, 3, 10, 30, 100, 200]
NUM_EPISODES = 6
EPISODE_STEPS = 1000
TSNE_GRAVITIES = (9.81, 15, 24, 34, 44)
TSNE_POINTS = 300  # per gravity


def make_problem(model, target_world, task, seed):
    prompt = model.prompt(task)
    log = sf.record(target_world, prompt, seed=seed)
    target_logs = TargetLogs(iterate_logs(log, None), model.world)
    return sf.Problem(model, resolve_reward(task, model.world), prompt, target_logs, seed=seed)


def plot_return_against_loss(axes, model, seed):
    """Plot one curve per task, and return each task's latents, relative to its prompt."""
    world = model.world.vary(gravity=TARGET_GRAVITY)
    rng = np.random.default_rng(seed)
    initial_states = np.tile(world.sample_initial_states(rng, NUM_EPISODES), (len(EVALUATED_UPDATES), 1))
    trajectories = []
    for task in WALKER_TASKS:
        problem = make_problem(model, world, task, seed)
        signature = found_adapt.compute_dynamics_signature(model, problem.target_transitions.embeddings)
        latents, losses = found_adapt.train_residual_adapter(
            found_adapt.solve_joint_regression(problem), signature, problem.target_moments, 0.0, rng
        )
        policy = model.policy(project_to_sphere(latents[EVALUATED_UPDATES]).repeat(NUM_EPISODES, axis=0))
        rewards = collect_rollout(world, policy, initial_states, EPISODE_STEPS).compute_rewards(
            problem.reward
        )
        returns = rewards.sum(axis=0).reshape(-1, NUM_EPISODES).mean(axis=1)
        remaining_loss = ((np.array(losses) - min(losses)) / np.ptp(losses))[EVALUATED_UPDATES]
        axes.plot(remaining_loss, returns, marker="o", label=task)
        print_record(
            task=task,
            returns=returns.round().tolist(),
            spearman=round(spearmanr(remaining_loss, returns)[0], 2),
        )
        trajectories.append(
            project_to_sphere(np.vstack([problem.prompt.latent, latents])) - problem.prompt.latent
        )
    axes.set(xlabel="remaining fraction of the adaptation loss", ylabel="return", xlim=(1.05, -0.05))
    axes.legend()
    return trajectories


def plot_latent_trajectories(axes, trajectories):
    pca = PCA(2).fit(np.vstack(trajectories))
    for points in map(pca.transform, trajectories):
        (line,) = axes.plot(*points.T)
        color = line.get_color()
        # The prompt, the joint regression's latent, and the final latent.
        axes.scatter(*points[[0, 1, -1]].T, s=[60, 12, 30], color=color, facecolor=["w", "w", color])
    axes.set(title="The latent's path from its prompt (PCA)", xticks=[], yticks=[])


def plot_feature_tsne(axes, model, seed):
    rng = np.random.default_rng(seed)
    embeddings = []
    for gravity in TSNE_GRAVITIES:
        problem = make_problem(model, model.world.vary(gravity=gravity), "walk", seed)
        embeddings.append(rng.choice(problem.target_transitions.embeddings, TSNE_POINTS))
    all_points = TSNE(random_state=seed).fit_transform(np.vstack(embeddings))
    for gravity, points in zip(TSNE_GRAVITIES, np.split(all_points, len(TSNE_GRAVITIES)), strict=True):
        axes.scatter(*points.T, s=4, label=f"gravity {gravity}")
    axes.set(title="Features of walking (t-SNE)", xticks=[], yticks=[])
    axes.legend()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the image file to write")
    parser.add_argument("--model", default="walker-hilp")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model = sf.load(options.model)
    plt.rcParams["font.size"] = 8
    figure, (return_axes, latent_axes, tsne_axes) = plt.subplots(
        1, 3, figsize=(11, 3.4), layout="constrained"
    )
    trajectories = plot_return_against_loss(return_axes, model, options.seed)
    plot_latent_trajectories(latent_axes, trajectories)
    plot_feature_tsne(tsne_axes, model, options.seed)
    figure.savefig(options.output, dpi=90)
    print_hardware()


if __name__ == "__main__":
    main()
