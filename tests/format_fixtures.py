"""The checkpoint and JSON fixtures of `test_versions.py`.

To write those of a release, run with its source on the path: `python tests/format_fixtures.py DIRECTORY`.
"""

import contextlib
import io
import json
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import surefoot as sf
from surefoot.cli import main
from surefoot.common import storage
from surefoot.nn import precision

FORMAT_1 = Path(__file__).with_name("saved") / "format-1"
PRETRAIN_SETTINGS = sf.PretrainSettings(
    features=sf.HilpSettings(dimensions=4, hidden=(8,), updates=4),
    agent=sf.AgentSettings(actor=(8, 8), critic=(8, 8), batch=16, rate=1e-2),
    belief=sf.BeliefSettings(window=10, updates=2),
    skills=16,
    episodes=4,
    episode_steps=20,
    updates=2,
    capacity=400,
    sample=64,
    signature_updates=1,
)
# The checkpoint is at iteration 16, so the first resumed one refits the features with their Adam moments.
PRETRAIN_STEPS = 32
PRETRAIN_WORLDS = {  # None is the arm of the saved model
    "belief-hilp": None,
    "goal-hilp": "point-maze",
    "lap": None,
    "fb": None,
    "contextual-fb": "four-rooms",
    "rotation-fb": "four-rooms",
    "goal-fb": "four-rooms",
}
TRAIN_SETTINGS = {
    "ppo": sf.TrainSettings(episodes=2, reuse=4),
    "dagger": sf.TrainSettings(episodes=1, reuse=6, latent=8, frames=2, relative=6, pooling="attention"),
}
TRAIN_STEPS = 8
CHECKPOINTS = [*PRETRAIN_WORLDS, *TRAIN_SETTINGS]

TASK = "--reward 'near(hand.x, 0.4, 0.15)'"
COMMANDS = [
    "list",
    "info model",
    "info policy",
    "info arm.xml",
    "info log.npz --world arm.xml",
    "pretrain four-rooms --method fb --steps 1 --updates 1 --capacity 200 --episodes 4 --episode-steps 20"
    " --sample 64 -o output",
    f"prompt model {TASK} -o output",
    "identify arm.xml log.npz --knobs mass -o output.xml",
    f"adapt model log.npz {TASK} --knobs mass --effort 0.1 -o output",
    f"adapt model log.npz {TASK} --method belief -o output",
    "record policy --steps 50 -o output.npz",
    "evaluate policy --episodes 2",
    "export policy -o output.onnx",
    "collect arm.xml --steps 50 -o output.npz",
    "train CartPole-v1 --steps 1 --episodes 1 --reuse 1 -o output",
    "stitch --encoder lander-white-a --controller lander-white-b --count 200 -o output",
    "bench grid.toml --workers 1",
]
DEMO_COMMANDS = ["demo adapt", "demo stitch"]  # slow, so the demos' own tests check their keys
GRID = """
models = ["model"]
methods = ["direct"]
tasks = { reach = "near(hand.x, 0.4, 0.15)" }
seeds = [0, 1]
episodes = 2
log_steps = 50
"""


def use_float32():
    """Return a context that trains in float32, whether or not the processor implements bfloat16."""
    return mock.patch.object(precision, "CPU_DTYPE", torch.float32)


def run_trainer(name, directory, **options):
    """Run the trainer `name` in `directory / name`, and return its networks' outputs on fixed inputs."""
    rng = np.random.default_rng(0)
    options |= {"progress": False}
    if name in PRETRAIN_WORLDS:
        world = PRETRAIN_WORLDS[name] or sf.load(FORMAT_1 / "model").world
        model = sf.pretrain(world, directory / name, method=name, **options)
        return {
            key: network(rng.normal(size=(8, network.input_dim)).astype(np.float32))
            for key, network in {"actor": model.actor, "encoder": model.encoder}.items()
        }
    teacher = directory / "ppo" if name == "dagger" else None
    policy = sf.train("lunar-lander", directory / name, teacher=teacher, **options)
    obs = rng.integers(256, size=(8, 96, 96, 3)) if teacher else rng.normal(size=(8, 8))
    memory = [np.zeros((8, policy.memory_dim), np.float32)] if teacher else []
    return {"scores": policy.graph(obs.astype(np.float32), *memory)[1]}


def resume_checkpoint(name, fixture_directory, directory):
    """Unpack the checkpoint `name` in `directory`, train it further, and return as `run_trainer` does."""
    for archive_name in (name, "ppo") if name == "dagger" else (name,):
        shutil.unpack_archive(fixture_directory / f"{archive_name}.tar.xz", directory, filter="data")
    steps = PRETRAIN_STEPS + 4 if name in PRETRAIN_WORLDS else 2 * TRAIN_STEPS
    with use_float32():
        return run_trainer(name, directory, steps=steps, resume=True)


def run_json_command(command, directory):
    """Return the output of `surefoot COMMAND --json`, run in `directory` on copies of the saved files."""
    for name in ("model", "policy"):
        shutil.copytree(FORMAT_1 / name, directory / name)
    shutil.copy(FORMAT_1 / "log.npz", directory)
    shutil.copy(Path(__file__).parents[1] / "examples" / "arm.xml", directory)
    (directory / "grid.toml").write_text(GRID)
    with contextlib.chdir(directory), contextlib.redirect_stdout(io.StringIO()) as stdout:
        main([*shlex.split(command), "--json"])
    return json.loads(stdout.getvalue())


def list_key_paths(value, path=""):
    """Return the set of "PATH: TYPE" for every value in a JSON document. A list's items share one path."""
    if isinstance(value, dict):
        children = [list_key_paths(child, f"{path}/{key}") for key, child in value.items()]
    else:
        children = [list_key_paths(child, f"{path}[]") for child in value] if isinstance(value, list) else []
    return {f"{path}: {type(value).__name__}"}.union(*children)


def find_missing_key_paths(command, output):
    """Return the key paths that `command` printed in format 1 and that its JSON `output` lacks."""
    expected = json.loads((FORMAT_1 / "json_key_paths.json").read_text())[command]
    if command == "info arm.xml":  # the keys of `ranges` are signals, and an arm's default has no joints
        expected = [path for path in expected if not path.startswith(("/ranges/elbow", "/ranges/shoulder"))]
    return set(expected) - list_key_paths(output)


def quantize_checkpoint(directory):
    """Clear the mantissas of large weight arrays, which no setting shrinks, so that they compress."""
    with storage.open_artifact(directory, "checkpoint") as (record, arrays):
        arrays = {key: np.array(array) for key, array in arrays.items()}
    for key, array in arrays.items():
        if key.startswith("weights/") and array.size > 1000:
            array.view(np.uint32)[...] &= 0xFF800000
    record = {key: value for key, value in record.items() if key not in ("format", "kind", "arrays")}
    storage.save_artifact(directory, "checkpoint", record, arrays, force=True)


def write_checkpoints(fixture_directory, directory):
    """Write an archive of each checkpoint, and the outputs of each after it is resumed."""
    outputs = {}
    for name in CHECKPOINTS:
        steps = PRETRAIN_STEPS if name in PRETRAIN_WORLDS else TRAIN_STEPS
        run_trainer(name, directory, steps=steps, settings=TRAIN_SETTINGS.get(name, PRETRAIN_SETTINGS))
        quantize_checkpoint(directory / name / "training")
        shutil.rmtree(directory / name / "training" / "metrics")
        archived_path = name if name == "ppo" else f"{name}/training"  # the PPO policy is DAgger's teacher
        shutil.make_archive(fixture_directory / name, "xztar", directory, archived_path)
        resumed_outputs = resume_checkpoint(name, fixture_directory, directory / f"resumed-{name}")
        outputs |= {f"{name}/{key}": array for key, array in resumed_outputs.items()}
    np.savez_compressed(fixture_directory / "resumed_outputs.npz", **outputs)


def write_key_paths(path, directory):
    key_paths = {
        command: sorted(list_key_paths(run_json_command(command, directory / str(index))))
        for index, command in enumerate(COMMANDS + DEMO_COMMANDS)
    }
    path.write_text(json.dumps(key_paths, indent=1) + "\n")


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_checkpoints(output_directory / "checkpoints", Path(temporary_directory))
        write_key_paths(output_directory / "json_key_paths.json", Path(temporary_directory))
