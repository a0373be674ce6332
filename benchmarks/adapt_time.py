"""The default adapter's time and return, in alternating runs with another commit's."""

import argparse
import io
import itertools
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from measuring import WALKER_TASKS, print_hardware, print_record, summarize_samples

REPOSITORY = Path(__file__).parents[1]
SHIFTS_BY_MODEL = {
    "walker": ({"gravity": 21}, {"gravity": 33}, {"friction": 6.5}),
    "jaco": ({"strength": "0.25x"}, {"delay": 0.1}),
}
TASKS_BY_MODEL = {"walker": WALKER_TASKS, "jaco": ("reach_top_left", "reach_bottom_right")}

# It uses only the public API, so that it runs on any commit.
ADAPTATION_SCRIPT = """
import json, sys
import surefoot as sf

name, shift, task, seed = json.loads(sys.argv[1])
model = sf.load(name)
world = model.world.vary(shift)
policy = sf.adapt(model, sf.record(world, model.prompt(task), seed=seed), task, seed=seed)
mean_return = sf.evaluate(world, task, policy, episodes=12, seed=seed + 1000)["policy"].mean
print(json.dumps([policy.evidence["seconds"], mean_return]))
"""


def measure_adaptation(checkout, *case):
    """Return [seconds, mean return] of one adaptation, in a new process that imports `checkout`/src."""
    command = [sys.executable, "-c", ADAPTATION_SCRIPT, json.dumps(case)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": f"{checkout}/src"}))


def extract_source(commit, directory):
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=REPOSITORY)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="the baseline to compare with")
    parser.add_argument("--model", choices=SHIFTS_BY_MODEL, default="walker")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as baseline_checkout:
        extract_source(options.commit, baseline_checkout)
        checkouts = (REPOSITORY, baseline_checkout)
        for shift, task in itertools.product(SHIFTS_BY_MODEL[options.model], TASKS_BY_MODEL[options.model]):
            results.append(
                [
                    measure_adaptation(checkout, options.model, shift, task, options.seed)
                    for checkout in checkouts
                ]
            )
            print_record(shift=shift, task=task, seconds_and_return=np.round(results[-1], 1).tolist())
    (seconds, baseline_seconds), returns = np.transpose(results)
    print_record(
        seconds=summarize_samples(seconds, 1),
        baseline_seconds=summarize_samples(baseline_seconds, 1),
        ratio=round(baseline_seconds.sum() / seconds.sum(), 2),
    )
    print_record(
        returns=returns.mean(axis=1).round().tolist(), difference=summarize_samples(returns[0] - returns[1])
    )
    print_hardware()


if __name__ == "__main__":
    main()
