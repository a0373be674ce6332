"""Plots return against the number of anchors, a PCA of the latents, and paired cosine similarities."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from measuring import print_hardware, print_record, summarize_samples

import surefoot as sf
from surefoot.stitching.affine_maps import AffineMapFitter
from surefoot.stitching.scoring import compute_cosine_similarities

ANCHOR_COUNTS = (10, 30, 100, 300, 1000, 3000)
AGENT_PAIRS = {"CarRacing": ("car-red-a", "car-green-b"), "LunarLander": ("lander-red-b", "lander-white-a")}
MAP_LABELS = {"saps": "SAPS", "best": "default"}


def plot_return_curves(axis, encoder, controller, anchors, num_episodes):
    for map_name, label in MAP_LABELS.items():
        returns = []
        for count in ANCHOR_COUNTS:
            rows = np.sort(np.random.default_rng(0).permutation(len(anchors))[:count])
            policy = sf.stitch(encoder, controller, anchors[rows], map=map_name)
            evaluation = sf.evaluate(policy.world, "reward", policy, episodes=num_episodes, seed=1)
            returns.append(evaluation.returns["policy"])
            evidence = {key: policy.evidence[key] for key in ("map", "agreement", "poor")}
            print_record(
                world=policy.world.name,
                asked=map_name,
                anchors=count,
                score=summarize_samples(returns[-1]),
                **evidence,
            )
        standard_errors = np.std(returns, axis=1, ddof=1) / num_episodes**0.5
        axis.errorbar(ANCHOR_COUNTS, np.mean(returns, axis=1), standard_errors, marker="o", label=label)
    axis.set(xscale="log", xlabel="anchors", ylabel="return, with its standard error")
    axis.legend()


def encode_last_frames(agent, observations):
    images = observations if observations.ndim == 4 else observations[:, -1]
    return agent.encoder_controller.encoder(images)[0]


def plot_latents(axes, encoder, controller, anchors):
    """Fit the map on the first half of the anchors, and plot the second half."""
    source_train, source_test = np.split(encode_last_frames(encoder, anchors.encoder_obs), 2)
    target_train, target_test = np.split(encode_last_frames(controller, anchors.controller_obs), 2)
    saps_map = AffineMapFitter(source_train, target_train).fit_saps()
    mapped_latents = {"naive": source_test, "SAPS": saps_map(source_test)}
    *pca_axes, histogram_axis = axes
    for axis, (name, latents) in zip(pca_axes, mapped_latents.items(), strict=True):
        stacked = np.vstack([target_test, latents])
        centered = stacked - stacked.mean(axis=0)
        projections = np.split(centered @ np.linalg.svd(centered, full_matrices=False)[2][:2].T, 2)
        for label, points in zip(("controller's own", "encoder's"), projections, strict=True):
            axis.scatter(*points[::3].T, s=4, alpha=0.6, label=label)
        axis.set(title=f"{name}: latents (PCA)", xticks=[], yticks=[])
        similarities = compute_cosine_similarities(latents, target_test)
        label = f"{name}, mean {similarities.mean():.2f}"
        histogram_axis.hist(similarities, np.linspace(-0.5, 1, 46), alpha=0.7, label=label)
    histogram_axis.set(xlabel="cosine similarity of paired frames", yticks=[])
    pca_axes[0].legend()
    histogram_axis.legend()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--episodes", type=int, default=20)
    options = parser.parse_args()
    plt.rcParams["font.size"] = 8
    figure, axes_by_game = plt.subplots(2, 4, figsize=(11, 5.2), layout="constrained")
    for axes, (game, agent_names) in zip(axes_by_game, AGENT_PAIRS.items(), strict=True):
        encoder, controller = map(sf.load_policy, agent_names)
        anchors = sf.anchors(encoder.world, controller.world, driver=controller)
        plot_return_curves(axes[0], encoder, controller, anchors, options.episodes)
        axes[0].set_title(f"{game}: {agent_names[0]} into {agent_names[1]}")
        plot_latents(axes[1:], encoder, controller, anchors)
    figure.savefig(options.output_path, dpi=90)
    print_hardware()


if __name__ == "__main__":
    main()
