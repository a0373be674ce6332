import numpy as np

import surefoot as sf


def test_recoloring_preserves_antialiased_edges():
    pixels = np.uint8([(0, 200, 0), (50, 150, 50), (100, 100, 100), (255, 0, 0)])
    unchanged_colors = [(100, 100, 100), (255, 0, 0)]
    recolored = sf.recolour(pixels, [(0, 200, 0), *unchanged_colors], [(0, 0, 200), *unchanged_colors])
    assert recolored.tolist() == [[0, 0, 200], [50, 50, 150], [100, 100, 100], [255, 0, 0]]
