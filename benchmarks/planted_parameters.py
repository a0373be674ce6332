"""Calibration of `identify`: plant random changes, add sensor noise, and count what its intervals cover."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from measuring import print_hardware, print_record, summarize_samples

import surefoot as sf

ARM = Path(__file__).parents[1] / "examples" / "arm.xml"
# For each world: the noise on positions and on velocities, and each parameter's range of factors.
NOISE = {"arm": (0.002, 0.05), "walker": (0.005, 0.1)}
FACTORS = {
    "arm": {
        "mass.upper": (1.3, 2.5),
        "mass.lower": (1.2, 3.0),
        "com_x.lower": (1.15, 1.5),
        "kp": (0.3, 0.8),
        "kp.elbow": (1.3, 3.0),
        "strength.shoulder": (0.5, 0.85),
        "damping.shoulder": (3.0, 10.0),
        "armature.elbow": (1.5, 4.0),
    },
    "walker": {
        "gravity": (1.5, 3.5),
        "mass.torso": (1.3, 2.0),
        "strength": (0.5, 0.8),
        "strength.left_knee": (0.4, 0.7),
        "damping": (3.0, 8.0),
    },
}


def run_trial(name, world, policy, seed):
    """Return the planted values by name, and the twin fitted to their noisy log."""
    rng = np.random.default_rng(seed)
    parameters = rng.choice(list(FACTORS[name]), size=1 + seed % 2, replace=False)
    if len({parameter.partition(".")[0] for parameter in parameters}) < len(parameters):
        parameters = parameters[:1]
    real = world.vary({parameter: f"{rng.uniform(*FACTORS[name][parameter])}x" for parameter in parameters})
    planted = {}
    for parameter in map(str, parameters):
        knobs = world.dynamics_parameters
        indices = knobs.slices.get(parameter) or [knobs.names.index(parameter)]
        planted[parameter] = float(real.dynamics[indices].mean())
    log = sf.record(real, policy, 1500, seed=seed) if policy else sf.collect(real, 800, seed=seed)
    noise = np.repeat(NOISE[name], [world.model.nq, world.model.nv]) * rng.normal(size=log.states.shape)
    return planted, sf.identify(world, replace(log, states=log.states + noise), seed=seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", choices=list(FACTORS))
    parser.add_argument("--values", type=int, default=200, help="plant at least this many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print each fit that is not exactly right")
    options = parser.parse_args()
    model = sf.load("walker-hilp") if options.world == "walker" else None
    world = model.world if model else sf.make_world(ARM)
    counts = dict.fromkeys(
        ["planted", "reported", "covered", "named_as_alternative", "false_changes", "untrusted"], 0
    )
    seconds = []
    while counts["planted"] < options.values:
        seed = options.first_seed + len(seconds)
        planted, twin = run_trial(options.world, world, model and model.prompt("walk"), seed)
        changes = {change.name: change for change in twin.changes}
        alternatives = {name for change in twin.changes for name in change.alternatives}
        covered = [
            name
            for name in planted.keys() & changes
            if changes[name].low <= planted[name] <= changes[name].high
        ]
        counts["planted"] += len(planted)
        counts["reported"] += len(planted.keys() & changes)
        counts["covered"] += len(covered)
        counts["named_as_alternative"] += len((planted.keys() - changes) & alternatives)
        counts["false_changes"] += len(changes.keys() - planted)
        counts["untrusted"] += not twin.trusted
        seconds.append(twin.seconds)
        if options.verbose and not len(covered) == len(planted) == len(changes):
            print_record(seed=seed, planted=planted, changes=[str(change) for change in twin.changes])
    print_record(world=options.world, fits=len(seconds), **counts, seconds=summarize_samples(seconds, 2))
    print_hardware()


if __name__ == "__main__":
    main()
