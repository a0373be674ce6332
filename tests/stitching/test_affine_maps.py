import numpy as np
import pytest
import scipy.linalg

from surefoot.stitching import affine_maps
from surefoot.stitching.affine_maps import AffineMapFitter


@pytest.mark.parametrize(("num_rows", "latent_dim"), [(200, 12), (9, 12)])
def test_saps_matches_orthogonal_procrustes(num_rows, latent_dim):
    source, target = np.random.default_rng(0).normal(3, 1, (2, num_rows, latent_dim))
    centered = source - source.mean(0)
    rotation = scipy.linalg.orthogonal_procrustes(centered, target - target.mean(0))[0]
    affine_map = AffineMapFitter(source, target).fit_saps()
    np.testing.assert_allclose(affine_map(source), centered @ rotation + target.mean(0), atol=1e-8)
    (matrix,) = affine_map.factors
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(latent_dim), atol=1e-8)


def test_saps_recovers_isometry_into_more_dimensions():
    rng = np.random.default_rng(0)
    source = rng.normal(size=(50, 4))
    isometry = np.linalg.qr(rng.normal(size=(9, 4)))[0].T
    (matrix,) = AffineMapFitter(source, source @ isometry + 2).fit_saps().factors
    np.testing.assert_allclose(matrix, isometry, atol=1e-8)


@pytest.mark.parametrize("num_rows", [20, 300])
def test_saps_keeps_leading_directions_of_high_dimensional_latents(monkeypatch, num_rows):
    monkeypatch.setattr(affine_maps, "MAX_EXACT_DIM", 24)
    rng = np.random.default_rng(0)
    source = rng.normal(size=(400, 10)) @ rng.normal(size=(10, 60))
    target = source @ np.linalg.qr(rng.normal(size=(60, 60)))[0] + 2
    affine_map = AffineMapFitter(source[:num_rows], target[:num_rows]).fit_saps()
    np.testing.assert_allclose(affine_map(source), target, atol=1e-3)


@pytest.mark.parametrize("num_rows", [8, 100])
def test_ridge_matches_penalized_least_squares(num_rows):
    rng = np.random.default_rng(0)
    source = rng.normal(1, 1, (num_rows, 20))
    target = rng.normal(size=(num_rows, 7))
    test_inputs = rng.normal(size=(5, 20))
    centered = source - source.mean(0)
    penalty_rows = np.sqrt(0.1 * np.square(centered).sum() / min(source.shape)) * np.eye(20)
    weights = np.linalg.lstsq(
        np.vstack([centered, penalty_rows]), np.vstack([target - target.mean(0), np.zeros((20, 7))])
    )[0]
    expected = (test_inputs - source.mean(0)) @ weights + target.mean(0)
    np.testing.assert_allclose(AffineMapFitter(source, target).fit_ridge(0.1)(test_inputs), expected)
