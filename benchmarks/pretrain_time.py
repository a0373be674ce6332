"""The wall time and the zero-shot return of `surefoot pretrain walker` on a short budget."""

import argparse
import subprocess
import sys
import tempfile
import time

import numpy as np
from measuring import WALKER_TASKS, print_hardware, print_record

import surefoot as sf


def run_pretrain_command(arguments):
    """Return the model that the command trains, and its wall time in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "surefoot", "pretrain", "walker", "--method", "hilp"]
        start_time = time.perf_counter()
        subprocess.run([*command, *arguments, "-o", directory], check=True, stdout=sys.stderr)
        seconds = time.perf_counter() - start_time
        return sf.load(directory), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are passed on to pretrain.")
    parser.add_argument("--minutes", default="2")
    parser.add_argument("--seeds", nargs="+", default=["1", "2", "3"])
    options, other_arguments = parser.parse_known_args()
    for seed in options.seeds:
        model, seconds = run_pretrain_command(
            ["--minutes", options.minutes, "--seed", seed, *other_arguments]
        )
        returns = {
            task: round(sf.evaluate(model.world, task, model.prompt(task), episodes=10)["policy"].mean)
            for task in WALKER_TASKS
        }
        mean_return = round(np.mean(list(returns.values())))
        print_record(
            seed=seed,
            wall_seconds=round(seconds),
            updates=model.training["updates"],
            mean=mean_return,
            **returns,
        )
    print_hardware()


if __name__ == "__main__":
    main()
