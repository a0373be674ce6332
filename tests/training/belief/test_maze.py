"""Belief training on random walks in the Doors maze."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import surefoot as sf
from surefoot import registry
from surefoot.nn import limit_training_threads
from surefoot.policies.belief_encoder import extract_transition_features
from surefoot.training.belief.factory import create_self_supervised_trainer
from surefoot.training.belief.maze.layout_augmentation import LayoutAugmentation
from surefoot.training.belief.maze.patchwork_sampler import PatchworkHistorySampler
from surefoot.training.pretraining.trainer import Pretrainer


@pytest.fixture(scope="module")
def replay_buffer():
    """Each row's context is the one-hot index of its layout."""
    method = registry.resolve_pretraining_method("contextual-fb")
    trainer = Pretrainer(sf.make_world("doors"), method, sf.PretrainSettings(capacity=120_000), seed=0)
    trainer.fill_replay_buffer(None)
    return trainer.replay_buffer


@pytest.mark.parametrize(("patchwork", "max_layouts"), [(0.0, 1), (1.0, 4)])
def test_history_and_queries_share_one_layout_at_each_position(replay_buffer, patchwork, max_layouts):
    sampler = PatchworkHistorySampler(replay_buffer, sf.BeliefSettings(patchwork=patchwork))
    batch = sampler.sample(np.random.default_rng(0), num_histories=64, num_queries=4000)
    indices = np.append(batch.indices, batch.query_indices)
    history_ids = np.append(batch.history_ids, batch.query_history_ids)
    assert (replay_buffer.remaining_steps[indices] > 0).all()
    layouts = replay_buffer.contexts[indices].argmax(axis=1)
    positions = sampler.positions[indices]

    def find_unique_rows(*columns):
        return np.unique(np.column_stack(columns), axis=0)

    assert len(find_unique_rows(history_ids, layouts, positions)) == len(
        find_unique_rows(history_ids, positions)
    )
    assert np.bincount(find_unique_rows(history_ids, layouts)[:, 0]).max() == max_layouts


def test_layout_augmentation_never_contradicts_history(replay_buffer):
    sampler = PatchworkHistorySampler(replay_buffer, sf.BeliefSettings())
    rng = np.random.default_rng(0)
    batch = sampler.sample(rng, num_histories=16, num_queries=0)
    anchors = rng.integers(len(batch.indices), size=20_000)

    def get_next_positions(indices, history_ids):
        next_positions = defaultdict(set)
        for index, history_id in zip(indices, history_ids, strict=True):
            move = (history_id, *sampler.positions[index], replay_buffer.actions[index].argmax())
            next_positions[move].add(tuple(sampler.positions[index + 1]))
        return next_positions

    observed = get_next_positions(batch.indices, batch.history_ids)
    augmented_indices = LayoutAugmentation(replay_buffer).sample_indices(batch, anchors, rng)
    augmented = get_next_positions(augmented_indices, batch.history_ids[anchors])
    assert all(augmented[move] == observed[move] for move in observed.keys() & augmented.keys())
    assert any(len(positions) == 2 for positions in augmented.values())


@pytest.mark.parametrize(("encoder_name", "loss"), [("transformer", "others"), ("pooling", "next")])
def test_self_supervised_belief_separates_held_out_layouts(replay_buffer, encoder_name, loss):
    world = replay_buffer.world
    settings = sf.BeliefSettings(encoder=encoder_name, loss=loss, patchwork=0.0, window=100)
    rng = np.random.default_rng(0)
    sampler = PatchworkHistorySampler(replay_buffer, settings)
    trainer = create_self_supervised_trainer(world, settings, torch.Generator().manual_seed(0))
    with limit_training_threads():
        trainer.fit(sampler, rng, 150)
    encoder = trainer.export_encoder()

    def infer_context(features):
        return encoder.infer_context(encoder.sum_evidence(encoder.compute_evidence(features)))

    batch = sampler.sample(rng, num_histories=2, num_queries=0, length=100)
    channels, _ = trainer._encode_histories(trainer._compute_inputs(sampler, batch.indices), batch)
    training_context = (channels[0].detach() - trainer.channel_mean) * trainer.context_gain
    exported_context = infer_context(sampler.get_transition_features(batch.indices[batch.history_ids == 0]))
    np.testing.assert_allclose(exported_context, training_context, atol=0.3)

    def infer_held_out_contexts(seed):
        logs = [sf.collect(world.vary(variant=variant), 1999, seed=seed) for variant in range(30, 36)]
        return np.array([infer_context(extract_transition_features(log)) for log in logs])

    distances = np.linalg.norm(infer_held_out_contexts(0)[:, None] - infer_held_out_contexts(1), axis=-1)
    assert (distances.argmin(axis=1) == np.arange(6)).sum() >= 5


def test_exported_summary_equals_training_context_and_identifies_layout(replay_buffer):
    settings = sf.BeliefSettings(encoder="pooling", patchwork=0, unwitnessed="mixed", summary=16)
    trainer = create_self_supervised_trainer(replay_buffer.world, settings, torch.Generator().manual_seed(0))
    sampler = PatchworkHistorySampler(replay_buffer, settings)
    with limit_training_threads():
        trainer.fit(sampler, np.random.default_rng(0), 120)
    batch, expected = trainer._sample_contexts(sampler, np.random.default_rng(1), 64 * 300, num_queries=0)
    encoder = trainer.export_encoder()
    evidence = np.zeros((batch.num_histories, len(encoder.empty_evidence)), np.float32)
    np.add.at(
        evidence, batch.history_ids, encoder.compute_evidence(sampler.get_transition_features(batch.indices))
    )
    contexts = encoder.infer_context(evidence)
    np.testing.assert_allclose(
        contexts, expected.numpy().clip(encoder.context_low, encoder.context_high), atol=0.2
    )

    layouts = replay_buffer.contexts[batch.episode_start_indices].argmax(axis=1)
    neighbors = KDTree(contexts[:, -16:]).query(contexts[:, -16:], k=[2])[1][:, 0]
    assert np.mean(layouts[neighbors] == layouts) > 3 / 30  # three times chance
