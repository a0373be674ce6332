"""Learning curves of Belief-FB with a fixed belief, in the environments of its paper.

    python benchmarks/learning_curves.py OUTPUT_DIRECTORY IMAGE.png

Data sets and scores are cached in the output directory. The settings are each world's defaults.
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measuring import print_hardware, print_record

import surefoot as sf
from surefoot.benchmark.cell_evaluation import make_cell_record
from surefoot.benchmark.config import find_grid_file, read_grid
from surefoot.benchmark.protocol_job import Trial
from surefoot.benchmark.protocols.variants import protocol
from surefoot.common.plugins import resolve_plugin

EPISODES_BY_GRID = {"four-rooms": 4, "point-mass": 8, "ant-wind": 8, "scene": 1}  # per variant and task
UPDATE_MULTIPLES = (0.25, 0.5, 1, 2)  # of the grid's number of updates
SPLITS = ("training", "held out")
SEED = 0


def measure_curve(name, directory):
    """Return the score on each split, at each number of updates."""
    grid = read_grid(find_grid_file(name))
    training = grid.train["belief-fb"]
    data_path = directory / "data.npz" if training.collect else None
    if data_path and not data_path.exists():
        resolve_plugin(training.collect)(sf.make_world(name), SEED, directory).save(data_path)
    model_path = directory / "model"
    points = []
    for multiple in UPDATE_MULTIPLES:
        updates = round(multiple * training.steps)
        start = {"resume": True} if points else {"force": True, "data": data_path, "seed": SEED}
        sf.pretrain(name, model_path, method="belief-fb", steps=updates, progress=False, **start)
        trials = [
            Trial(str(model_path), None, directory, task, SEED, EPISODES_BY_GRID[name]) for task in grid.tasks
        ]
        point = {"updates": updates}
        for split in SPLITS:
            cells = [make_cell_record(*protocol(trial, variants=split)) for trial in trials]
            point[split] = np.mean(
                [cell["returns" if grid.score == "return" else grid.score] for cell in cells]
            )
        print_record(world=name, **point)
        points.append(point)
    return points


def main(output_directory, image_path):
    figure = Figure((11, 2.6), layout="constrained")
    for name, axes in zip(EPISODES_BY_GRID, figure.subplots(1, len(EPISODES_BY_GRID)), strict=True):
        path = Path(output_directory, name, "curve.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.write_text(json.dumps(measure_curve(name, path.parent)))
        points = json.loads(path.read_text())
        for split in SPLITS:
            axes.plot(
                *zip(*((point["updates"], point[split]) for point in points), strict=True), "o-", label=split
            )
        is_return = read_grid(find_grid_file(name)).score == "return"
        axes.set(title=name, xlabel="updates", ylabel="return" if is_return else "success rate")
        axes.set_xlim(left=0)
        axes.set_ylim(0, 750 if is_return else 1)
    figure.axes[0].legend()
    figure.savefig(image_path, dpi=90)
    print_hardware()


if __name__ == "__main__":
    main(*sys.argv[1:])
