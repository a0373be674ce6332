"""A user's adapters and world transform."""

import os
from contextlib import suppress
from pathlib import Path


def negate_latent(problem):
    problem.log(False)
    return problem.policy(-problem.prompt.latent)


def raise_on_seed_one(problem):
    if problem.seed == 1:
        raise ZeroDivisionError
    return problem.prompt


def exit_process(problem):
    os._exit(1)


def exit_process_once(problem):
    """Record each attempt, and kill the process that makes the first one."""
    Path(__file__).with_name(f"attempt-{os.getpid()}-{problem.seed}").touch()
    with suppress(FileExistsError):
        Path(__file__).with_name("killed").touch(exist_ok=False)
        os._exit(1)
    return problem.prompt


def corrupt_actor(problem):
    problem.prompt.actor.layers[-1][0][:] = float("nan")
    return problem.prompt


def increase_mass(world):
    return world.vary({"mass.lower": 0.9})
