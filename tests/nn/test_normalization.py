import numpy as np
import torch

from surefoot.nn import Normalizer, RunningNormalizer, get_saved_arrays, load_saved_arrays


def test_constant_input_is_centered_but_not_scaled():
    normalizer = Normalizer(2)
    normalizer.fit(np.float32([[1, 5], [5, 5]]))
    np.testing.assert_array_equal(normalizer(np.float32([7, 6])), [2, 1])


def test_loaded_running_normalizer_has_statistics_of_all_batches():
    values = 3 + 2 * torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
    normalizer = RunningNormalizer(4)
    for batch in values.split([10, 60, 30]):
        normalizer.update(batch)
    loaded = RunningNormalizer(4)
    load_saved_arrays(loaded, get_saved_arrays(normalizer))
    expected = (values - values.mean(0)) / values.std(0, correction=0)
    np.testing.assert_allclose(loaded(values), expected, atol=1e-4)
    assert (loaded(torch.full((4,), 1e6)) == 10).all()
