"""A 96 x 96 renderer for CarRacing. Each image is an affine warp of a track map that is drawn once."""

import functools
import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from surefoot.worlds.box2d.base import IMAGE_SIZE
from surefoot.worlds.box2d.dependencies import Box2D, car_dynamics, car_racing, pygame
from surefoot.worlds.capabilities import Color

# Gymnasium lays out its image in the pixels of a larger window. These are window pixels per image pixel.
WINDOW_SCALE_X = car_racing.WINDOW_W / IMAGE_SIZE
WINDOW_SCALE_Y = car_racing.WINDOW_H / IMAGE_SIZE
CAR_WINDOW_X = car_racing.WINDOW_W / 2
CAR_WINDOW_Y = car_racing.WINDOW_H * 3 / 4
CAR_REGION = (slice(66, 78), slice(45, 51))  # image rows and columns
SCENE_HEIGHT = 84  # image rows
DASHBOARD_HEIGHT = 12
SCORE_WIDTH = 12
MAP_SIZE = 2400  # pixels, at full resolution
NUM_MIPMAP_LEVELS = 5
SUBPIXEL_BITS = 4  # of OpenCV's fixed-point vertices
DOWNSCALE_DARKENING = 2  # intensity levels that Gymnasium loses when it downscales its window

BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
RED = (255, 0, 0)
BLUE = (0, 0, 255)
INDIGO = (51, 0, 255)
GREEN = (0, 255, 0)
ROAD_COLOR = (104, 104, 104)
CAR_COLOR = (204, 0, 0)

# The dashboard's bars: speed, four wheel speeds, steering angle and yaw rate. Each has the window
# coordinates (x0, x1, y0, y1), with y from the dashboard's top: `_BAR_ORIGINS + reading * _BAR_GAINS`.
_BAR_COLORS = np.array([WHITE, BLUE, BLUE, INDIGO, INDIGO, GREEN, RED], dtype=np.float32)
_BAR_ORIGINS = np.array(
    [(25 * slot, 25 * slot + 25, 80, 80) for slot in (5, 7, 8, 9, 10)]
    + [(500, 500, 20, 60), (750, 750, 20, 60)]
)
_BAR_GAINS = np.array([(0, 0, -0.4, 0)] + [(0, 0, -0.2, 0)] * 4 + [(0, -250, 0, 0), (0, -20, 0, 0)])
_PIXEL_EDGES = np.arange(IMAGE_SIZE, dtype=np.float32)


class CarLook(NamedTuple):
    """A visual variation: the two colors of the grass, and the camera's zoom."""

    ground_color: Color
    patch_color: Color
    zoom: float = 2.7

    @property
    def palette(self) -> tuple[Color, ...]:
        shared_colors = (ROAD_COLOR, CAR_COLOR, BLACK, WHITE, RED, BLUE, INDIGO, GREEN)
        return self.ground_color, self.patch_color, *shared_colors


LOOKS = {
    "green": CarLook((102, 204, 102), (102, 230, 102)),
    "red": CarLook((204, 102, 102), (230, 102, 102)),
    "blue": CarLook((102, 102, 204), (102, 102, 230)),
    "far": CarLook((102, 204, 102), (102, 230, 102), zoom=1.0),
}


def render_images(envs: list[Any], look: str) -> np.ndarray:
    """Return uint8 images (len(envs), 96, 96, 3) of environments that were reset at the same step."""
    images = np.empty((len(envs), IMAGE_SIZE, IMAGE_SIZE, 3), dtype=np.uint8)
    if not envs:
        return images
    zoom_progress = min(envs[0].t, 1)  # the camera zooms in over the first second
    zoom = car_racing.SCALE * (0.1 * (1 - zoom_progress) + LOOKS[look].zoom * zoom_progress)
    _draw_tracks(images, envs, look, zoom)
    transparency, car_colors = _render_car_sprite(zoom)
    images[:, *CAR_REGION] = images[:, *CAR_REGION] * transparency + car_colors
    images[:, SCENE_HEIGHT:] = _render_dashboards(
        np.array([*map(_get_dashboard_readings, envs)], dtype=np.float32)
    )
    for env, image in zip(envs, images, strict=True):
        image[SCENE_HEIGHT:, :SCORE_WIDTH] = _render_score(f"{env.reward:04.0f}")
    return images


def _draw_tracks(images: np.ndarray, envs: list[Any], look: str, zoom: float) -> None:
    """Draw each car's surroundings in `images`. `zoom` is in window pixels per world unit."""
    resolution = MAP_SIZE / 2 / car_racing.PLAYFIELD  # map pixels per world unit
    level = min(max(round(math.log2(resolution * WINDOW_SCALE_Y / zoom)), 1), NUM_MIPMAP_LEVELS)
    resolution /= 2**level
    # In map pixels, in the car's frame: the center of the top left image pixel, and the pixel pitch.
    left = (WINDOW_SCALE_X / 2 - CAR_WINDOW_X) / zoom * resolution
    top = (CAR_WINDOW_Y - WINDOW_SCALE_Y / 2) / zoom * resolution
    pitch_x = WINDOW_SCALE_X / zoom * resolution
    pitch_y = -WINDOW_SCALE_Y / zoom * resolution
    for env, image in zip(envs, images, strict=True):
        if look not in env.backgrounds_by_look:
            env.backgrounds_by_look[look] = _render_track_mipmaps(env.road_poly, LOOKS[look])
        hull = env.car.hull
        x, y = ((coordinate + car_racing.PLAYFIELD) * resolution - 0.5 for coordinate in hull.position.tuple)
        angle = hull.angle
        cos = math.cos(angle)
        sin = math.sin(angle)
        image_to_map = np.array(
            [
                (cos * pitch_x, -sin * pitch_y, x + cos * left - sin * top),
                (sin * pitch_x, cos * pitch_y, y + sin * left + cos * top),
            ]
        )
        track_map = env.backgrounds_by_look[look][level - 1]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(track_map, image_to_map, (IMAGE_SIZE, SCENE_HEIGHT), image[:SCENE_HEIGHT], flags)


def _render_track_mipmaps(polygons: list[Any], look: CarLook) -> list[np.ndarray]:
    """Return the map of the track at 1/2, 1/4, ... of MAP_SIZE, so that no zoom level aliases."""
    canvas = _render_grass(look).copy()
    world_vertices = np.array([vertices for vertices, _ in polygons])
    map_vertices = (world_vertices / car_racing.PLAYFIELD + 1) * MAP_SIZE / 2 - 0.5
    fixed_point_vertices = np.rint(map_vertices * 2**SUBPIXEL_BITS).astype(np.int32)
    for vertices, (_, color) in zip(fixed_point_vertices, polygons, strict=True):
        darkened_color = [max(int(channel) - DOWNSCALE_DARKENING, 0) for channel in color]
        cv2.fillConvexPoly(canvas, vertices, darkened_color, shift=SUBPIXEL_BITS)
    mipmaps = [canvas]
    for _ in range(NUM_MIPMAP_LEVELS):
        mipmaps.append(cv2.resize(mipmaps[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return mipmaps[1:]


@functools.lru_cache(2)
def _render_grass(look: CarLook) -> np.ndarray:
    squares = np.full((40, 40, 3), look.ground_color, dtype=np.uint8)
    squares[::2, ::2] = look.patch_color
    return cv2.resize(squares - DOWNSCALE_DARKENING, (MAP_SIZE, MAP_SIZE), interpolation=cv2.INTER_NEAREST)


def _downscale_surface(surface: Any) -> np.ndarray:
    """Return a pygame surface in window pixels as an RGBA array in image pixels."""
    width, height = surface.get_size()
    pixels = np.frombuffer(pygame.image.tobytes(surface, "RGBA"), np.uint8).reshape(height, width, 4)
    size = (round(width / WINDOW_SCALE_X), round(height / WINDOW_SCALE_Y))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


@functools.cache
def _render_car_sprite(zoom: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the transparency and premultiplied colors of CAR_REGION. The camera rotates with the car."""
    surface = pygame.Surface((250, 200), pygame.SRCALPHA)
    car_dynamics.Car(Box2D.b2World((0, 0)), 0, 0, 0).draw(surface, zoom, (125, 100), 0, False)
    sprite = _downscale_surface(surface)[::-1][6:18, 9:15].astype(np.float32)
    return 1 - sprite[..., 3:] / 255, sprite[..., :3] + 0.5  # with 0.5, the cast to uint8 rounds


@functools.cache
def _render_score(text: str) -> np.ndarray:
    surface = pygame.Surface((125, 100))
    digits = _load_font().render(text, True, WHITE, BLACK)
    surface.blit(digits, digits.get_rect(center=(60, 50)))
    return _downscale_surface(surface)[..., :3]


@functools.cache
def _load_font() -> Any:
    pygame.font.init()
    return pygame.font.Font(pygame.font.get_default_font(), 42)


def _get_dashboard_readings(env: Any) -> tuple[float, ...]:
    """Return the reading of each of the dashboard's bars."""
    hull = env.car.hull
    wheels = env.car.wheels
    wheel_speeds = (wheel.omega for wheel in wheels)
    return hull.linearVelocity.length, *wheel_speeds, wheels[0].joint.angle, hull.angularVelocity


def _render_dashboards(readings: np.ndarray) -> np.ndarray:
    """Return antialiased bars, (num_envs, DASHBOARD_HEIGHT, 96, 3), for `readings` (num_envs, 7)."""
    num_envs = len(readings)
    # (num_envs, bar, x or y, low or high)
    bounds = np.floor(_BAR_ORIGINS + readings[..., None] * _BAR_GAINS).reshape(num_envs, -1, 2, 2)
    bounds.sort()
    bounds = np.add(bounds, (0, 1))  # pygame fills both end pixels
    bounds = (bounds / [[WINDOW_SCALE_X], [WINDOW_SCALE_Y]]).astype(np.float32)
    fraction_below_bound = np.clip(bounds[..., None] - _PIXEL_EDGES, 0, 1)
    coverage_x, coverage_y = (
        fraction_below_bound[:, :, axis, 1] - fraction_below_bound[:, :, axis, 0] for axis in (0, 1)
    )
    coverage_y = coverage_y[..., :DASHBOARD_HEIGHT] * (np.abs(readings) > 1e-4)[..., None]
    column_colors = (coverage_y[..., None] * _BAR_COLORS[:, None]).reshape(num_envs, len(_BAR_COLORS), -1)
    pixels = cv2.convertScaleAbs(coverage_x.swapaxes(1, 2) @ column_colors)
    return pixels.reshape(num_envs, IMAGE_SIZE, DASHBOARD_HEIGHT, 3).swapaxes(1, 2)
