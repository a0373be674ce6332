"""Plots of beliefs by layout, value maps and interference between latents, from the models of `bench`."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import surefoot as sf
from surefoot.benchmark.config import BUILTIN_GRIDS, read_grid
from surefoot.benchmark.model_cache import TrainingSpec
from surefoot.benchmark.protocols.variants import collect_belief_evidence
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.worlds.variants.mazes import GRID_MOVES

HISTORY_STEPS = 300
NUM_LATENTS = 300


def load_cached_model(bench_directory, grid_name, method):
    grid_path = BUILTIN_GRIDS[grid_name]
    spec = TrainingSpec(read_grid(grid_path).train[method], 0, grid_path.parent)
    return sf.load(spec.get_model_directory(bench_directory))


def infer_contexts(model, variants, num_histories):
    """Return contexts (num_variants, num_histories, context_dim), each from one random walk."""
    if "belief" not in model.components:
        return np.zeros((len(variants), num_histories, 0))
    world = model.world.with_dynamics(np.repeat(variants, num_histories)[:, None])
    evidence = collect_belief_evidence(model, world, HISTORY_STEPS, np.random.default_rng(0))
    return model.belief.infer_context(evidence).reshape(len(variants), num_histories, -1)


def compute_action_values(model, cells, latents, context):
    """Return the values (num_cells, num_actions)."""
    latents = np.broadcast_to(latents, (len(cells), latents.shape[-1]))
    obs = model.world.encode_positions(cells.astype(float))
    outputs = model.actor(np.hstack([obs, latents, np.tile(context, (len(cells), 1))]))
    return model.policy(latents).compute_action_values(outputs)


def project_to_principal_plane(points):
    centered = points - points.mean(axis=0)
    return centered @ np.linalg.svd(centered, full_matrices=False).Vh[:2].T


def plot_beliefs(axis, model):
    variants = range(30, 36)
    contexts = np.concatenate(infer_contexts(model, variants, 36))
    points = project_to_principal_plane(contexts).reshape(len(variants), -1, 2)
    for variant, variant_points in zip(variants, points, strict=True):
        door_rows = np.argmin(type(model.world).generate_walls(variant)[:, [3, 5]], axis=0)
        axis.scatter(*variant_points.T, s=9, label=f"doors in rows {door_rows[0]}, {door_rows[1]}")
    axis.legend(fontsize=6)
    axis.set_title(f"Doors: beliefs from {HISTORY_STEPS} steps\nin held-out layouts (PCA)")


def plot_value_map(axis, model, variant):
    walls = type(model.world).generate_walls(variant)
    cells = np.argwhere(~walls)
    context = infer_contexts(model, [variant], 1)[0, 0]
    action_values = compute_action_values(model, cells, model.prompt("reach_8_8").latent, context)
    image = np.full(walls.shape, np.nan)
    image[~walls] = action_values.max(axis=1)
    moves = np.array(list(GRID_MOVES.values()))[action_values.argmax(axis=1)]
    axis.imshow(image, cmap=plt.get_cmap("viridis").with_extremes(bad="0.25"))
    axis.quiver(*cells.T[::-1], moves[:, 1], -moves[:, 0], color="white", pivot="mid")
    axis.set_title(f"{model.training['method']}: values for (8, 8)\nin held-out layout {variant}")


def plot_interference(axis, model):
    """Plot the actions at (4, 2) of latents for goals beyond the wall, with the door above and below."""
    world = model.world
    rng = np.random.default_rng(0)
    door_rows = np.array([np.argmin(type(world).generate_walls(variant)[:, 3]) for variant in range(30)])
    goals = np.column_stack([rng.integers(1, 8, NUM_LATENTS), rng.integers(6, 8, NUM_LATENTS)]).astype(float)
    latents = model.compute_embeddings(np.hstack([world.encode_positions(goals), goals]))
    latents = project_to_sphere(latents + 0.35 * rng.normal(size=latents.shape))
    cells = np.tile([4, 2], (NUM_LATENTS, 1))
    for label, is_selected, bar_offset in [
        ("door above", door_rows <= 2, -0.2),
        ("door below", door_rows >= 6, 0.2),
    ]:
        contexts = np.concatenate(infer_contexts(model, np.flatnonzero(is_selected), 6))
        actions = [
            compute_action_values(model, cells, latents, context).argmax(axis=1) for context in contexts
        ]
        frequencies = np.bincount(np.ravel(actions), minlength=4) / np.size(actions)
        axis.bar(np.arange(4) + bar_offset, frequencies, 0.4, label=label)
    title = f"{model.training['method']}: moves at a wall,\nover latents beyond it"
    axis.set(xticks=range(4), xticklabels=GRID_MOVES, ylim=(0, 1), title=title)
    axis.legend(fontsize=7)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    options = parser.parse_args()
    plt.rcParams["axes.titlesize"] = 9
    figure, (top_axes, bottom_axes) = plt.subplots(2, 4, figsize=(11, 5.6), layout="constrained")
    plot_beliefs(top_axes[0], load_cached_model(options.bench_directory, "doors", "belief-fb"))
    for axis, method in zip(top_axes[1:], ["fb", "belief-fb", "belief-goal-fb"], strict=True):
        plot_value_map(axis, load_cached_model(options.bench_directory, "four-rooms", method), variant=30)
    for axis in top_axes:
        axis.set(xticks=[], yticks=[])
    for axis, method in zip(bottom_axes, ["fb", "belief-fb", "rotation-fb", "belief-goal-fb"], strict=True):
        plot_interference(axis, load_cached_model(options.bench_directory, "doors", method))
    figure.savefig(options.output_path, dpi=90)


if __name__ == "__main__":
    main()
