"""A 96 x 96 renderer for LunarLander. The terrain is cached, and only the lander's region is redrawn."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from surefoot.worlds.box2d.base import IMAGE_SIZE
from surefoot.worlds.box2d.dependencies import lunar_lander
from surefoot.worlds.capabilities import Color

WORLD_WIDTH = lunar_lander.VIEWPORT_W / lunar_lander.SCALE
WORLD_HEIGHT = lunar_lander.VIEWPORT_H / lunar_lander.SCALE
SUPERSAMPLING = 4  # canvas pixels per image pixel, along each axis
CANVAS_SIZE = IMAGE_SIZE * SUPERSAMPLING
SUBPIXEL_BITS = 6  # of OpenCV's fixed-point vertices
LANDER_HALF_EXTENTS = (6, 9)  # image pixels in x and y, of a box that contains the lander

SKY_COLOR = (0, 0, 0)
HULL_COLOR = (128, 102, 230)
FLAG_COLOR = (204, 204, 0)
FLAGPOLE_COLOR = (163, 163, 163)  # white, but thinner than a canvas pixel
EXHAUST_COLOR = (110, 50, 50)
GROUND_COLORS = {"white": (255, 255, 255), "red": (255, 0, 0)}  # by look
SHARED_COLORS = (SKY_COLOR, HULL_COLOR, FLAG_COLOR, EXHAUST_COLOR)

PARTICLE_LIFETIME = 6  # steps
PARTICLE_AREA = math.pi * (2 / lunar_lander.SCALE) ** 2
_PARTICLE_PIXEL_COVERAGE = PARTICLE_AREA * IMAGE_SIZE**2 / (WORLD_WIDTH * WORLD_HEIGHT)
_PARTICLE_COLORS_BY_AGE = [
    np.uint8(255 * _PARTICLE_PIXEL_COVERAGE * np.clip([0.15 + life, life / 2, life / 2], 0.2, 1))
    for life in 1 - 0.15 * np.arange(PARTICLE_LIFETIME + 1)
]

_LEG_POLYGON = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (lunar_lander.LEG_W, lunar_lander.LEG_H)
_POLYGON_INSET = 0.6  # OpenCV's antialiased edges extend further past a polygon than Gymnasium's
_POLYGONS = [  # the hull and the two legs, each in its body's frame
    (polygon - _POLYGON_INSET * np.sign(polygon)) / lunar_lander.SCALE
    for polygon in (np.array(lunar_lander.LANDER_POLY), _LEG_POLYGON, _LEG_POLYGON)
]
_LOCAL_VERTICES = np.concatenate(_POLYGONS) @ [1, 1j]
_VERTEX_BODIES = np.repeat(np.arange(3), [len(polygon) for polygon in _POLYGONS])


@dataclass(slots=True)
class ExhaustParticle:
    """Replaces a particle's Box2D body. It moves in a straight line, and is hidden where it would bounce."""

    creation_step: int
    density: float
    x: float
    y: float
    velocity: tuple[float, float] = (0.0, 0.0)  # world units per step

    def ApplyLinearImpulse(self, impulse: tuple[float, float], *_: Any) -> None:
        """The Box2D method that Gymnasium calls on a new particle."""
        scale = 1 / (self.density * PARTICLE_AREA * lunar_lander.FPS)
        self.velocity = (impulse[0] * scale, impulse[1] * scale)


def render_images(envs: list[Any], look: str) -> np.ndarray:
    """Return uint8 images of `envs`, (len(envs), 96, 96, 3)."""
    images = np.empty((len(envs), IMAGE_SIZE, IMAGE_SIZE, 3), dtype=np.uint8)
    poses = [(*body.position.tuple, body.angle) for env in envs for body in env.drawlist]
    x, y, angle = np.reshape(poses, (-1, 3, 3)).transpose(2, 0, 1)
    all_vertices = _to_canvas_vertices(
        (x + 1j * y)[:, _VERTEX_BODIES] + np.exp(1j * angle)[:, _VERTEX_BODIES] * _LOCAL_VERTICES
    )
    hull_centers = all_vertices[:, :6].sum(axis=1) // (6 * SUPERSAMPLING << SUBPIXEL_BITS)
    box_starts = np.clip(hull_centers - LANDER_HALF_EXTENTS, 0, IMAGE_SIZE - 1)
    box_stops = np.clip(hull_centers + LANDER_HALF_EXTENTS, 1, IMAGE_SIZE)
    all_vertices -= box_starts[:, None] * SUPERSAMPLING << SUBPIXEL_BITS
    for env, image, vertices, (x0, y0), (x1, y1) in zip(
        envs, images, all_vertices, box_starts.tolist(), box_stops.tolist(), strict=True
    ):
        if look not in env.backgrounds_by_look:
            env.backgrounds_by_look[look] = _render_terrain(env, GROUND_COLORS[look])
        canvas, image[:] = env.backgrounds_by_look[look]
        patch = canvas[
            y0 * SUPERSAMPLING : y1 * SUPERSAMPLING, x0 * SUPERSAMPLING : x1 * SUPERSAMPLING
        ].copy()
        for polygon in (vertices[:6], vertices[6:10], vertices[10:]):
            cv2.fillConvexPoly(patch, polygon, HULL_COLOR, cv2.LINE_AA, SUBPIXEL_BITS)
        image[y0:y1, x0:x1] = _downsample_canvas(patch)
        _draw_exhaust(image, env)
    return images


def _draw_exhaust(image: np.ndarray, env: Any) -> None:
    """Draw each live particle as one pixel, where `image` shows the sky."""
    for particle in env.exhaust_particles:
        if (age := env.step_count - particle.creation_step) <= PARTICLE_LIFETIME:
            velocity_x, velocity_y = particle.velocity
            column = math.floor((particle.x + age * velocity_x) * (IMAGE_SIZE / WORLD_WIDTH))
            row = math.floor((WORLD_HEIGHT - particle.y - age * velocity_y) * (IMAGE_SIZE / WORLD_HEIGHT))
            if 0 <= column < IMAGE_SIZE and 0 <= row < IMAGE_SIZE and not image[row, column, 0]:
                image[row, column] = _PARTICLE_COLORS_BY_AGE[age]


def _to_canvas_vertices(points: Any) -> np.ndarray:
    """Return the world positions x + iy in `points` as fixed-point canvas coordinates, (..., 2)."""
    normalized = np.stack([np.real(points) / WORLD_WIDTH, 1 - np.imag(points) / WORLD_HEIGHT], axis=-1)
    return np.rint((normalized * CANVAS_SIZE - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32, order="C")


def _downsample_canvas(canvas: np.ndarray) -> np.ndarray:
    return cv2.resize(canvas, None, fx=1 / SUPERSAMPLING, fy=1 / SUPERSAMPLING, interpolation=cv2.INTER_AREA)


def _render_terrain(env: Any, ground_color: Color) -> tuple[np.ndarray, np.ndarray]:
    """Return the ground, sky and flags, on the supersampled canvas and at the image size."""
    canvas = np.empty((CANVAS_SIZE, CANVAS_SIZE, 3), np.uint8)
    cv2.rectangle(canvas, (0, 0), (CANVAS_SIZE, CANVAS_SIZE), ground_color, cv2.FILLED)
    for polygon in _to_canvas_vertices(np.array(env.sky_polys) @ [1, 1j]):
        cv2.fillConvexPoly(canvas, polygon, SKY_COLOR, shift=SUBPIXEL_BITS)
    for x in (env.helipad_x1, env.helipad_x2):
        pole_base, *flag_vertices = _to_canvas_vertices(
            complex(x, env.helipad_y) + np.array([0, 50j, 40j, 25 + 45j]) / lunar_lander.SCALE
        )
        cv2.line(canvas, pole_base, flag_vertices[0], FLAGPOLE_COLOR, shift=SUBPIXEL_BITS)
        cv2.fillConvexPoly(canvas, np.array(flag_vertices), FLAG_COLOR, shift=SUBPIXEL_BITS)
    return canvas, _downsample_canvas(canvas)
