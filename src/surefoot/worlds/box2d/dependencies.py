"""The optional Box2D and pygame imports. A missing package raises SurefootError with its install command."""

import os
import warnings

from surefoot.common.errors import SurefootError

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # pygame would print a banner to stdout
try:
    with warnings.catch_warnings(action="ignore"):  # Box2D's bindings crash where warnings are errors
        import Box2D
    import pygame
except ImportError as error:
    raise SurefootError(
        f"the pixel worlds need Box2D and pygame ({error}); "
        "run: pip install swig && pip install box2d-py pygame-ce"
    ) from error
from gymnasium.envs.box2d import car_dynamics, car_racing, lunar_lander

__all__ = ["Box2D", "car_dynamics", "car_racing", "lunar_lander", "pygame"]
