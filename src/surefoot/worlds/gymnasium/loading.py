"""Construction of a GymWorld from an id, an environment, a factory or a saved record."""

import copy
import difflib
import importlib
from collections.abc import Callable, Iterator

import gymnasium
from gymnasium.spaces import Discrete
from gymnasium.utils import EzPickle
from gymnasium.wrappers import NormalizeObservation, TimeLimit

from surefoot.common.errors import SurefootError
from surefoot.common.storage import Record
from surefoot.worlds.base import MAX_EPISODE_STEPS
from surefoot.worlds.gymnasium.observation_ranges import estimate_task_ranges
from surefoot.worlds.gymnasium.spaces import describe_spaces
from surefoot.worlds.gymnasium.vector_env import EnvPool
from surefoot.worlds.gymnasium.world import GymWorld

DEFAULT_EPISODE_STEPS = 1000  # of an environment with no TimeLimit

EnvOrFactory = gymnasium.Env | Callable[[], gymnasium.Env]


def make_world_from_id(name: str) -> GymWorld | None:
    """Return the world of a registered id, or None. For `module:Env-v0`, `module` is imported first."""
    module, _, env_id = name.rpartition(":")
    if module and all(component.isidentifier() for component in module.split(".")):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise SurefootError(f"cannot import {module} for {env_id}: {error}") from error
    if env_id not in gymnasium.registry:
        return None
    return _make_world_from_factory(lambda: _make_registered_env(env_id), env_id)


def find_similar_ids(name: str) -> list[str]:
    """Return up to three registered Gymnasium ids that resemble `name`."""
    return difflib.get_close_matches(name, gymnasium.registry, n=3, cutoff=0.7)


def make_world_from_env(env: EnvOrFactory) -> GymWorld:
    """Return a world whose environments are copies of an instance `env`, or are made by a factory `env`."""
    if isinstance(env, gymnasium.Env):
        return _make_world_from_factory(lambda: _copy_env(env), None)
    if not callable(env):
        raise SurefootError(
            f"a world is a name, file, Gymnasium environment or factory, not {type(env).__name__}"
        )
    return _make_world_from_factory(env, None)


def deserialize_gym_world(record: Record) -> GymWorld:
    """Rebuild a saved world. Its environments are made lazily, and only from an id already registered."""

    def make_env() -> gymnasium.Env:
        if record["id"] not in gymnasium.registry:
            advice = "import the package that registers it, or pass" if record["id"] else "pass"
            raise SurefootError(
                f"the environment {record['name']} is not saved with its model, so it cannot be run; "
                f"{advice} the environment as the world"
            )
        env = _make_registered_env(record["id"])
        if any(record.get(key) != value for key, value in describe_spaces(env).items()):
            raise SurefootError(
                f"the installed {record['id']} has other spaces than the environment used in training"
            )
        return env

    return GymWorld(record, EnvPool(make_env))


def _make_registered_env(env_id: str) -> gymnasium.Env:
    try:
        # Pass the spec: given a string, `make` would import the module named before a colon.
        return gymnasium.make(gymnasium.registry[env_id], disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        raise SurefootError(f"Gymnasium cannot make {env_id}: {error}") from error


def _copy_env(env: gymnasium.Env) -> gymnasium.Env:
    base_env = env.unwrapped
    memo: dict[int, object] = {}
    try:
        # EzPickle copies by calling the constructor again, which would lose later changes to attributes.
        if isinstance(base_env, EzPickle):
            base_copy = object.__new__(type(base_env))
            memo[id(base_env)] = base_copy
            vars(base_copy).update(copy.deepcopy(vars(base_env), memo))
        return copy.deepcopy(env, memo)
    except (TypeError, ValueError, copy.Error) as error:
        raise SurefootError(
            f"this environment cannot be copied ({error}); pass a function that makes one"
        ) from error


def _iter_wrappers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _describe_env(env: gymnasium.Env, env_id: str | None) -> Record:
    """Return the record of a GymWorld for `env`, with no task ranges."""
    wrappers = list(_iter_wrappers(env))
    if any(isinstance(wrapper, NormalizeObservation) and wrapper.update_running_mean for wrapper in wrappers):
        raise SurefootError(
            "the running statistics of NormalizeObservation would differ between copies of this environment, "
            "and would not be exported; remove the wrapper, or set its update_running_mean to False"
        )
    time_limits = [wrapper._max_episode_steps for wrapper in wrappers if isinstance(wrapper, TimeLimit)]
    action_space = env.action_space
    return {
        "kind": "gymnasium",
        "id": env_id,
        "name": env.spec.id if env.spec else type(env.unwrapped).__name__,
        **({"first_choice": int(action_space.start)} if isinstance(action_space, Discrete) else {}),
        "period": float(getattr(env.unwrapped, "dt", None) or 1 / (env.metadata.get("render_fps") or 1)),
        "episode_steps": int(min(*time_limits, MAX_EPISODE_STEPS) if time_limits else DEFAULT_EPISODE_STEPS),
        **describe_spaces(env),
        "ranges": {},
    }


def _make_world_from_factory(make_env: Callable[[], gymnasium.Env], env_id: str | None) -> GymWorld:
    env = make_env()
    if not isinstance(env, gymnasium.Env):
        raise SurefootError(f"the factory returned {type(env).__name__}; return a Gymnasium environment")
    record = _describe_env(env, env_id)
    env_pool = EnvPool(make_env, env)
    world = GymWorld(record, env_pool)
    if world.image_shape:
        return world
    ranges = estimate_task_ranges(world, gymnasium.spaces.flatten_space(env.observation_space))
    return GymWorld(record | {"ranges": ranges}, env_pool)
