"""Palette substitution for RGB images that preserves anti-aliased edges."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from surefoot.common.errors import SurefootError

NUM_RGB_COLORS = 2**24


def recolour(pictures: np.ndarray, before: ArrayLike, after: ArrayLike) -> np.ndarray:
    """Replace each color of one palette with the corresponding color of another.

    Every pixel is treated as a blend of two palette colors, so list the unchanged colors too.

    Args:
        pictures: (..., 3) uint8 RGB images.
        before: (num_colors, 3) source palette, with values from 0 to 255 and at least two colors.
        after: (num_colors, 3) target palette.

    Returns:
        uint8 images with the shape of `pictures`.
    """
    images = np.asarray(pictures)
    source_palette = np.asarray(before, np.float32)
    target_palette = np.asarray(after, np.float32)
    if images.dtype != np.uint8 or images.shape[-1:] != (3,):
        raise SurefootError(
            f"pictures must be uint8 of shape (..., 3), not {images.dtype} of shape {images.shape}"
        )
    shape = source_palette.shape
    if shape != target_palette.shape or shape[1:] != (3,) or shape[0] < 2:
        raise SurefootError(
            "before and after must both have shape (num_colors, 3) with at least 2 colors, "
            f"not {shape} and {target_palette.shape}"
        )
    # Each distinct color is converted once, and the pixels then index a lookup table.
    packed = images[..., 0] | images[..., 1].astype(np.uint16) << 8 | images[..., 2].astype(np.int32) << 16
    is_present = np.zeros(NUM_RGB_COLORS, dtype=bool)
    is_present[packed] = True
    colors = (np.flatnonzero(is_present)[:, None] >> np.array([0, 8, 16]) & 255).astype(np.float32)
    offsets = _compute_color_offsets(colors, source_palette, target_palette - source_palette)
    lookup_table = np.zeros((NUM_RGB_COLORS, 3), dtype=np.uint8)
    lookup_table[is_present] = np.clip(np.rint(colors + offsets), 0, 255)
    return lookup_table.take(packed, axis=0)


def _compute_color_offsets(
    colors: np.ndarray, palette: np.ndarray, palette_offsets: np.ndarray
) -> np.ndarray:
    """Return (len(colors), 3): `palette_offsets` interpolated along the nearest segment of `palette`."""
    min_distances = np.full(len(colors), np.inf)
    offsets = np.zeros_like(colors)
    for start, end in itertools.combinations(range(len(palette)), 2):
        segment = palette[end] - palette[start]
        fractions = np.clip((colors - palette[start]) @ segment / max(segment @ segment, 1), 0, 1)[:, None]
        distances = np.square(palette[start] + fractions * segment - colors).sum(axis=1)
        is_closer = distances < min_distances
        min_distances = np.minimum(distances, min_distances)
        interpolated = (1 - fractions) * palette_offsets[start] + fractions * palette_offsets[end]
        offsets[is_closer] = interpolated[is_closer]
    return offsets
