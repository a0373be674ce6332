"""The forward-backward methods and Laplacian features, against exact answers in a small maze."""

import numpy as np
import pytest
import scipy.stats
import torch

import surefoot as sf
from surefoot import registry
from surefoot.nn import limit_training_threads
from surefoot.training.pretraining.fb import compute_measure_loss, compute_orthonormality_loss
from surefoot.training.pretraining.rotation_fb import sample_von_mises_fisher
from surefoot.training.pretraining.trainer import Pretrainer
from surefoot.worlds.base import DatasetSize
from surefoot.worlds.variants import maze_layouts
from surefoot.worlds.variants.mazes import Maze

HORIZON = 4.0
DISCOUNT = 1 - 1 / HORIZON
WALLS = np.array([[cell == "#" for cell in row] for row in ["#####", "#...#", "##..#", "#...#", "#####"]])
CELLS = np.argwhere(~WALLS)


class SmallMaze(Maze):
    goal_cells = ((3, 1),)
    scripted_dataset_size = DatasetSize(100, 200, 100)

    @staticmethod
    def generate_walls(variant):
        return WALLS


WORLD = SmallMaze("small")
OBS = WORLD.encode_positions(CELLS.astype(float)).astype(np.float32)
CRITIC_OBS = np.hstack([OBS, CELLS])
NEXT_CELL = np.array(  # (cell, action)
    [
        [
            index if WALLS[*cell + move] else CELLS.tolist().index((cell + move).tolist())
            for move in [(-1, 0), (1, 0), (0, -1), (0, 1)]
        ]
        for index, cell in enumerate(CELLS)
    ]
)


def train_model(method, num_iterations, num_latents=0, critic=(96, 96), **feature_settings):
    settings = sf.PretrainSettings(
        features=sf.HilpSettings(**{"dimensions": 8, "hidden": (32,)} | feature_settings),
        agent=sf.AgentSettings(critic=critic, horizon=HORIZON, steps=1, rate=4e-3, slowing=300),
        fb=sf.FbSettings(focus=0.0, orthonormality=1000.0 if num_latents else 10.0, latents=num_latents),
        prior_share=0.0,
        skills=64,
    )
    trainer = Pretrainer(WORLD, registry.resolve_pretraining_method(method), settings, seed=0)
    trainer.fill_replay_buffer(None)
    with limit_training_threads():
        for _ in range(num_iterations):
            trainer.run_iteration()
    return trainer.export_model({})


def compute_forward_features(model, latent):
    """Return F as (num_cells, num_actions, latent_dim)."""
    return model.actor(np.hstack([OBS, np.tile(latent, (len(OBS), 1))])).reshape(len(OBS), 4, -1)


def test_gram_matrix_loss_has_gradient_of_pairwise_loss():
    generator = torch.Generator().manual_seed(0)
    forward, backward, target_forward, target_backward = (
        torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)
        for shape in ((2, 12, 5), (12, 5), (12, 5), (12, 5))
    )
    is_diagonal = torch.eye(12, dtype=torch.bool)
    measure = forward @ backward.T
    covariance = backward @ backward.T
    td_errors = measure - target_forward @ target_backward.T
    pairwise_loss = td_errors[:, ~is_diagonal].square().mean() / 2 - measure[:, is_diagonal].mean()
    pairwise_loss += covariance[~is_diagonal].square().mean() / 2 - covariance[is_diagonal].mean()
    loss = compute_measure_loss(
        forward, backward, target_forward, target_backward
    ) + compute_orthonormality_loss(backward)
    expected = torch.autograd.grad(pairwise_loss, [forward, backward])
    torch.testing.assert_close(
        torch.autograd.grad(loss, [forward, backward]), expected, rtol=1e-7, atol=1e-12
    )


def test_fb_learns_exact_successor_measure_of_its_policy():
    model = train_model("fb", 14)
    policy = model.prompt("reach_3_1")
    actions = policy.step(OBS)[0].argmax(axis=1)
    cells = np.arange(len(CELLS))
    transition_matrix = np.eye(len(CELLS))[NEXT_CELL[cells, actions]]
    expected = np.linalg.solve(np.eye(len(CELLS)) - DISCOUNT * transition_matrix, transition_matrix)
    forward = HORIZON**0.5 * compute_forward_features(model, policy.latent)[cells, actions]
    # F B is a density with respect to the data, in which a random walk visits every cell equally.
    learned = forward @ model.compute_embeddings(CRITIC_OBS).T / len(CELLS)
    assert np.linalg.norm(learned - expected) < 0.15 * np.linalg.norm(expected)
    assert (expected.argmax(axis=1) == CELLS.tolist().index([3, 1])).all()


def test_goal_fb_learns_discounted_distance_between_all_cells():
    model = train_model("goal-fb", 8)
    backward = model.compute_embeddings(CRITIC_OBS) / 8**0.5
    values = (compute_forward_features(model, np.zeros(8)) @ backward.T).max(axis=1)
    next_hops = maze_layouts.compute_shortest_paths(WALLS)
    grid_indices = np.ravel_multi_index(CELLS.T, WALLS.shape)
    for start, goal in np.argwhere(~np.eye(len(CELLS), dtype=bool)):
        grid_index = grid_indices[start]
        num_moves = 0
        while grid_index != grid_indices[goal]:
            grid_index = next_hops[grid_indices[goal], grid_index]
            num_moves += 1
        assert values[start, goal] == pytest.approx(DISCOUNT ** (num_moves - 1), abs=0.05)


@pytest.mark.parametrize("critic", [(96,), (64, 48, 64)])
def test_shared_latents_learn_exact_optimal_value_of_every_goal(critic, monkeypatch):
    monkeypatch.setattr("surefoot.training.pretraining.fb.WARMUP_UPDATES", 300)
    # While B moves, the target network lags behind it, which lowers the values.
    monkeypatch.setattr("surefoot.training.pretraining.shared_latent_agent.BACKWARD_RATE_FACTOR", 0.0)
    model = train_model("fb", 8, num_latents=16, critic=critic, dimensions=16)
    discounts = DISCOUNT * np.where(np.arange(len(CELLS))[:, None] == NEXT_CELL, 0.6, 1)
    for goal_index, latent in enumerate(model.compute_embeddings(CRITIC_OBS)):
        expected = np.zeros(NEXT_CELL.shape)
        for _ in range(100):
            expected = (goal_index == NEXT_CELL) + discounts * expected.max(axis=1)[NEXT_CELL]
        learned = HORIZON**0.5 * compute_forward_features(model, latent) @ latent / len(latent)
        np.testing.assert_allclose(learned, expected, atol=0.1)


def test_shared_latents_need_discrete_actions():
    settings = sf.PretrainSettings(fb=sf.FbSettings(latents=8))
    with pytest.raises(sf.SurefootError, match=r"latents.* needs discrete actions"):
        Pretrainer(sf.make_world("point-mass"), registry.resolve_pretraining_method("fb"), settings, seed=0)


def test_laplacian_features_span_smoothest_eigenvectors():
    features = train_model("lap", 1, dimensions=3, updates=500).compute_embeddings(CRITIC_OBS)
    random_walk_matrix = np.eye(len(CELLS))[NEXT_CELL].mean(axis=1)
    eigenvectors = np.linalg.eigh(random_walk_matrix).eigenvectors[:, -3:-1]
    assert np.linalg.lstsq(features, eigenvectors)[1].max() < 0.05


def test_successor_features_reach_goal_behind_wall():
    policy = train_model("lap", 6, updates=300).prompt("reach_3_1")
    assert sf.evaluate(WORLD, "reach_3_1", policy, episodes=2)["policy"].mean == 97


@pytest.mark.parametrize(("dim", "kappa"), [(3, 2.0), (48, 50.0), (100, 10.0)])
def test_von_mises_fisher_samples_match_scipy(dim, kappa):
    rng = np.random.default_rng(0)
    mean_direction, tangent = np.linalg.qr(rng.normal(size=(dim, 2))).Q.T
    samples = sample_von_mises_fisher(np.tile(3 * mean_direction, (4000, 1)), kappa, rng)
    expected = scipy.stats.vonmises_fisher(mean_direction, kappa, seed=1).rvs(4000)
    np.testing.assert_allclose(np.linalg.norm(samples, axis=1), 1)
    for direction in (mean_direction, tangent):
        assert scipy.stats.ks_2samp(samples @ direction, expected @ direction).pvalue > 0.01


def test_rotation_fb_samples_latents_about_each_belief():
    settings = sf.PretrainSettings(fb=sf.FbSettings(kappa=1e5), features=sf.HilpSettings(dimensions=4))
    objective = registry.resolve_pretraining_method("rotation-fb").create_objective(
        WORLD, settings, 0, torch.Generator()
    )
    beliefs = np.hstack([2 * np.eye(4), np.ones((4, 3))])
    np.testing.assert_allclose(
        objective.sample_random_latents(beliefs, np.random.default_rng(0)), np.eye(4), atol=0.02
    )
