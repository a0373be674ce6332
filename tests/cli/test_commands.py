import json
import shutil
from pathlib import Path

import minari
import numpy as np
import pytest

import surefoot as sf
from tests.format_fixtures import find_missing_key_paths

ADAPT_WITH_REPORT = (
    "adapt walker log.npz --task walk --method direct --knobs gravity -o out --report out/report.html"
)


@pytest.fixture(scope="module")
def input_directory(walker_model, tmp_path_factory):
    """A directory with two policies, a valid log and two invalid logs."""
    directory = tmp_path_factory.mktemp("inputs")
    policy = walker_model.prompt("walk")
    policy.save(directory / "walk")
    walker_model.prompt("run").save(directory / "run")
    sf.record(walker_model.world, policy, 200).save(directory / "log.npz")
    arrays = dict(np.load(directory / "log.npz"))
    np.savez(directory / "narrow.npz", **arrays | {"actions": arrays["actions"][:, :5]})
    arrays["qvel"][50, 2] = np.nan
    np.savez(directory / "nan.npz", **arrays)
    return directory


@pytest.fixture
def input_files(input_directory, tmp_path):
    """Copy `input_directory` to the directory in which `run_cli` runs."""
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def run_json(run_cli):
    """A function that runs a command that must succeed, and returns its parsed JSON output."""

    def run_command(command, *arguments):
        status, stdout, stderr = run_cli(*command.split(), *arguments, "--json")
        assert status == 0, stderr
        return json.loads(stdout)

    return run_command


def get_modification_times():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def test_adaptation_workflow_end_to_end(run_json):
    assert run_json("prompt walker --task walk -o walk")["fit"] > 0.9
    assert run_json("record walk --vary gravity=17 mass=1x --steps 600 -o log.npz")["steps"] == 600
    assert {"observations", "actions", "terminals", "qpos", "qvel"} <= set(np.load("log.npz"))
    (change,) = run_json("identify walker log.npz -o twin.xml")["changes"]
    assert (change["name"], change["value"]) == ("gravity", pytest.approx(17, rel=2e-3))
    assert run_json("adapt walker log.npz --task walk --method found -o new")["method"] == "found"
    evaluation = run_json("evaluate walk new --episodes 3 --world twin.xml")
    assert [len(record["returns"]) for record in evaluation["policies"].values()] == [3, 3]
    assert run_json("export new -o new.onnx") == {"obs": 24, "action": 6, "control_period": 0.025}
    kinds = [run_json("info", subject)["kind"] for subject in ("walker", "new", "log.npz", "twin.xml")]
    assert kinds == ["model", "policy", "log", "world"]
    assert run_json("list")["worlds"]["walker"]["tasks"] == ["stand", "walk", "run", "flip"]


def test_info_prints_outline(run_cli):
    status, stdout, _ = run_cli("info", "walker")
    assert status == 0
    assert stdout.startswith("kind: model\ntraining:\n")
    assert "\n    gravity (m/s^2): 9.81\n" in stdout


def test_demo_recovers_return(run_json):
    demo = run_json("demo")
    before, after = demo["evaluation"]["policies"].values()
    assert demo["nominal"]["mean"] > 900
    assert not find_missing_key_paths("demo adapt", demo | {"video": "demo.gif"})  # null without OpenGL
    assert after["gain"]["low"] > 50
    assert after["mean"] > 800 > before["mean"]
    assert demo["video"] is None or Path("demo.gif").stat().st_size > 100_000


@pytest.mark.parametrize(
    ("options", "task"),
    [("--reward -speed_x", "-speed_x"), ("--goal height=0.9 upright=1", sf.Goal(height=0.9, upright=1))],
)
def test_prompt_saves_task_with_policy(run_json, walker_model, options, task):
    run_json(f"prompt walker-hilp {options} -o policy")
    policy = sf.load_policy("policy")
    np.testing.assert_array_equal(policy.latent, walker_model.prompt(task).latent)
    np.testing.assert_array_equal(policy.latent, walker_model.prompt(policy.task).latent)


def test_collect_writes_loadable_minari_dataset(run_json, arm_file):
    assert run_json("collect --steps 500 --minari -o data", arm_file)["episodes"] == 3
    assert minari.MinariDataset("data/data").total_steps == 500


def test_forced_minari_collection_keeps_user_files(run_cli, run_json, arm_file):
    command = "collect --minari -o dataset --force --steps"
    run_json(command, 50, arm_file)
    Path("dataset/data/notes.txt").write_text("user data")
    run_json(command, 60, arm_file)
    assert minari.MinariDataset("dataset/data").total_steps == 60
    assert Path("dataset/data/notes.txt").read_text() == "user data"

    Path("dataset/data/metadata.json").write_text('{"author": "another program"}')
    assert "that Surefoot wrote" in run_cli(*command.split(), 70, arm_file)[2]


@pytest.mark.usefixtures("input_files")
def test_report_can_be_inside_output_directory(run_json, monkeypatch):
    monkeypatch.setattr(
        "surefoot.identification.report._render_video", lambda *_: (None, None)
    )  # slow to render
    run_json(ADAPT_WITH_REPORT)
    assert sf.load_policy("out").task == "walk"
    assert "<html" in Path("out/report.html").read_text()


@pytest.mark.usefixtures("input_files")
def test_report_failure_keeps_policy(run_cli, monkeypatch):
    def raise_error(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("surefoot.identification.report.write_report", raise_error)
    status, _, stderr = run_cli(*ADAPT_WITH_REPORT.split())
    assert status == 2
    assert "out is saved, but the report" in stderr
    assert sf.load_policy("out").task == "walk"


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("adapt walker absent.npz --task walk -o out --report ./out", "same path"),
        ("adapt walker absent.npz --task walk -o out/policy --report out", "the report is a file"),
        ("adapt walker absent.npz --task walk -o out --report out/surefoot.json --force", "under that name"),
        ("adapt walker absent.npz --task walk -o file/out", "file is not a directory"),
        ("adapt walker absent.npz --task walk -o out --report file/a/b.html", "file is not a directory"),
        ("identify walker absent.npz -o a/../twin.xml --report twin.xml --force", "same path"),
        ("identify walker absent.npz -o twin --report twin/report.html", "the output is a file"),
        ("collect absent -o data.csv", "written as .npz"),
        ("collect absent --minari -o file --force", "not a Minari dataset"),
        ("evaluate absent --video file/out.gif", "file is not a directory"),
        ("pretrain walker -o file/model", "file is not a directory"),
    ],
)
def test_unwritable_output_is_rejected_before_inputs_are_read(run_cli, command, expected_message):
    Path("file").touch()
    status, _, stderr = run_cli(*command.split())
    assert (status, stderr.count("\n")) == (2, 1)
    assert expected_message in stderr
    assert list(Path().iterdir()) == [Path("file")]


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("prompt wakler --task walk -o out", "did you mean 'walker'"),
        ("prompt walker --task wlak -o out", "did you mean 'walk'"),
        ("prompt walker --reward 1+1 -o out", "defines no task"),
        ("prompt walker --goal height=tall -o out", "must be numbers"),
        ("prompt walker -o out", "exactly one of"),
        ("prompt walk --task walk -o out", "is a policy"),
        ("prompt walker --task walk -o run", "--force"),
        ("prompt walker --task walk", "--output"),
        ("record walk --vary gravty=3 -o out", "did you mean 'gravity'"),
        ("record walk --vary gravity -o out", "NAME=VALUE"),
        ("record walk --steps 0 -o out", "between 1 and"),
        ("record walk --seed -1 -o out", "seed"),
        ("record walk --steps 5 -o log.csv", "written as .npz"),
        ("record walker -o out", "is a model"),
        ("adapt walker narrow.npz --task walk -o out", "5"),
        ("adapt walker nan.npz --task walk --method found -o out", "NaN"),
        ("adapt walker absent.npz --task walk -o out", "absent.npz"),
        ("adapt walker --task walk -o out", "no log"),
        ("adapt walker log.npz --task walk --method best -o out", "choose from: search"),
        ("identify walker log.npz -o log.npz", "--force"),
        ("evaluate walk run", "different tasks"),
        ("evaluate walk --video out.avi", ".mp4 or .gif"),
        ("pretrain wakler -o out", "did you mean 'walker'"),
        ("pretrain walker --method bfb -o out", "choose from: ppo, belief-hilp"),
        ("pretrain walker --randomise gravity=7-40 -o out", "gravity=7..40"),
        ("pretrain walker --randomise gravity=40..7 -o out", "lower end first"),
        ("pretrain walker --randomise gravty=7..40 -o out", "did you mean 'gravity'"),
        ("pretrain walker --randomise gravity=1..4 -o out", "must include"),
        ("pretrain walker --randomise mass.torso=1x..2x@1 -o out", "whole knob"),
        ("pretrain doors --randomise gravity=7..40 -o out", "needs an MJCF world"),
        ("prompt walker-hilp --task walk --online -o out", "no belief"),
        ("adapt walker log.npz --task walk --refine -1 -o out", "between 0 and"),
        (
            "adapt walker log.npz --task walk --refine 5 --method found -o out",
            "cannot be combined with --method found",
        ),
        ("pretrain walker --minutes 0 -o out", "positive"),
        ("pretrain walker --agent.batch 0 -o out", "--agent.batch = 0: input should be greater than 0"),
        ("pretrain walker --agent.rate inf -o out", "--agent.rate = inf: input should be a finite number"),
        ("pretrain walker --capacity 9 -o out", "surefoot: --capacity = 9: it must be at least"),
        ("pretrain walker --resume -o out", "no checkpoint"),
        ("pretrain walker --data log.npz -o out", "at least 1,000"),
        ("export absent -o out", "unknown policy"),
        ("fly", "unknown command 'fly'"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(run_cli, command, expected_message):
    modification_times = get_modification_times()
    status, stdout, stderr = run_cli(*command.split())
    assert (status, stdout, len(stderr.splitlines())) == (2, "", 1)
    assert expected_message in stderr
    assert get_modification_times() == modification_times
