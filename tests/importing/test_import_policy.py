import json
from pathlib import Path

import mujoco
import numpy as np
import onnx
import onnxruntime
import pytest

import surefoot as sf
from surefoot.evaluation.play_session import PlaySession
from tests.trainer_policies import (
    DEFAULT_POSE,
    FRAME_DIM,
    POLICY_JOINTS,
    POLICY_TOML,
    ROBOT_FILE,
    ReferenceController,
    write_network,
)

MINIMAL_TOML = "period = 0.02\ndefault_pose = 0\naction_scale = 1\n"
MJLAB_METADATA = {
    "joint_names": ",".join(POLICY_JOINTS),
    "joint_stiffness": "30.000,20.000,30.000,20.000",
    "joint_damping": "0.500,0.500,0.500,0.500",
    "default_joint_pos": "0.100,-0.200,0.150,-0.050",
    "command_names": "twist",
    "observation_names": "base_ang_vel,projected_gravity,command,phase,joint_pos,joint_vel,actions",
    "observation_terms_scale": "0.500;0.500;0.500,1.000,1.000,1.000,1.000,0.100,1.000",
    "observation_terms_clip": "-inf;inf,-inf;inf,-inf;inf,-inf;inf,-inf;inf,-4;4,-inf;inf",
    "observation_terms_history_length": "3.000,3.000,3.000,3.000,3.000,3.000,3.000",
    "action_scale": "0.25",
}
COMMANDS_TOML = "commands = { vx = [-0.5, 1], vy = [-0.5, 0.5], yaw_rate = [-1, 1] }\n"
DEPLOY_YAML = """
joint_ids_map: [2, 0, 3, 1]
step_dt: 0.02
stiffness: [20, 20, 30, 30]
damping: [0.5, 0.5, 0.5, 0.5]
default_joint_pos: [0.1, -0.2, 0.15, -0.05]
commands:
  base_velocity:
    ranges: {lin_vel_x: !!python/tuple [-0.5, 1], lin_vel_y: [-0.5, 0.5], ang_vel_z: [-1, 1], heading: null}
actions:
  JointPositionAction: {clip: null, joint_names: [.*], scale: 0.25, offset: [0.1, -0.2, 0.15, -0.05]}
observations:
  base_ang_vel: {params: {}, clip: null, scale: [0.5, 0.5, 0.5], history_length: 3}
  projected_gravity: {params: {}, clip: null, scale: null, history_length: 3}
  velocity_commands: {params: {command_name: base_velocity}, clip: null, scale: null, history_length: 3}
  gait_phase: {params: {period: 0.6}, clip: null, scale: null, history_length: 3}
  joint_pos_rel: {params: {}, clip: null, scale: null, history_length: 3}
  joint_vel_rel: {params: {}, clip: [-4, 4], scale: 1e-1, history_length: 3}
  last_action: {params: {}, clip: null, scale: null, history_length: 3}
"""
ISAAC_YAML = """
actions:
- name: joint_position_action
  joint_names: [fr, hl]
  clip: [[-0.1, 0.1], [-9, 9]]
  scale: 0.5
  offset: [0, 0.2]
articulations:
  robot:
    joint_names: [hl, fl, hr, fr]
    default_joint_pos: [0.2, 0.1, 0, 0]
    default_joint_stiffness: [11, 12, 13, 14]
    default_joint_damping: [1, 1, 1, 1]
observations:
  policy:
  - {name: base_lin_vel, overloads: {clip: null, history_length: 0, scale: 2}}
  - name: joint_pos_rel
    joint_names: [fl, hl]
    joint_pos_offsets: [0.1, 0.2]
    overloads: {clip: null, history_length: 0, scale: null}
scene: {decimation: 4, dt: 0.04, physics_dt: 0.01}
"""


@pytest.fixture(scope="module")
def robot():
    return sf.make_world(ROBOT_FILE)


@pytest.fixture
def import_policy(robot, tmp_path, monkeypatch):
    """A function that writes `policy.onnx` and the given descriptions, and imports them."""
    monkeypatch.chdir(tmp_path)

    def write_and_import(toml=None, yaml=None, metadata=None, input_dim=3 * FRAME_DIM, **network_options):
        texts = {name: text for name, text in {"deploy.yaml": yaml, "policy.toml": toml}.items() if text}
        for name, text in texts.items():
            Path(name).write_text(text)
        return sf.import_policy(
            write_network("policy.onnx", input_dim, metadata, **network_options), robot, [*texts]
        )

    return write_and_import


def sample_inputs(num_steps=40):
    """Return readings (num_steps, 14) and commands (num_steps, 3), some of which stop the gait clock."""
    rng = np.random.default_rng(0)
    obs = rng.normal(0, [1] * 6 + [0.3] * 4 + [3] * 4, (num_steps, 14))
    commands = rng.uniform(-0.5, 0.5, (num_steps, 3)) * (rng.random((num_steps, 1)) > 0.3)
    return obs.astype(np.float32), commands.astype(np.float32)


def compute_reference_targets(path):
    controller = ReferenceController(path)
    return [
        controller.compute_targets(*np.split(obs, [3, 6, 10]), command)
        for obs, command in zip(*sample_inputs(), strict=True)
    ]


def compute_policy_targets(policy, obs, commands):
    memory = None
    all_targets = []
    for frame, command in zip(obs, commands, strict=True):
        targets, memory = policy.step(np.stack([frame, -frame]), memory, command=command)
        all_targets.append(targets[0])
    return np.array(all_targets)


def record_network_inputs(policy, obs, commands=None):
    """Return the network's input at each step."""
    stage = policy.chain.observation
    memory = np.zeros((1, stage.memory_dim), np.float32)
    commands = np.zeros((len(obs), 0)) if commands is None else commands
    all_inputs = []
    for frame, command in zip(obs, commands, strict=True):
        inputs, memory = stage.step(frame[None], command[None], np.zeros((1, 4)), memory)
        all_inputs.append(inputs[0])
    return np.array(all_inputs)


@pytest.mark.parametrize(
    "arguments",
    [
        {"toml": POLICY_TOML},
        {"toml": POLICY_TOML, "is_recurrent": True},
        {"toml": POLICY_TOML, "has_constant_batch": True},
        {"toml": f"period = 0.02\ngait_period = 0.6\n{COMMANDS_TOML}", "metadata": MJLAB_METADATA},
        {"yaml": DEPLOY_YAML, "metadata": MJLAB_METADATA},
        {"yaml": DEPLOY_YAML, "toml": f"joints = {POLICY_JOINTS}"},
    ],
    ids=["toml", "recurrent", "constant_batch", "mjlab", "mjlab_and_unitree", "unitree"],
)
def test_saved_and_exported_policy_match_reference_code(import_policy, arguments):
    import_policy(**arguments).save("saved")
    policy = sf.load_policy("saved")
    policy.export("exported.onnx")
    expected_targets = compute_reference_targets("policy.onnx")
    obs, commands = sample_inputs()
    for candidate in (policy, sf.load_policy("exported.onnx")):
        np.testing.assert_allclose(
            compute_policy_targets(candidate, obs, commands), expected_targets, atol=1e-5
        )
    assert policy.world.model.actuator_gainprm[:, 0].tolist() == [20, 20, 30, 30]
    np.testing.assert_allclose(policy.world.home_qpos[7:], DEFAULT_POSE[[1, 3, 0, 2]], atol=1e-6)
    assert policy.evidence["unmeasurable"] == []


def test_invalid_reading_holds_pose_then_last_targets(import_policy):
    policy = import_policy(POLICY_TOML)
    policy.export("exported.onnx")
    obs, commands = sample_inputs(4)
    obs[[0, 2], 0] = np.nan
    expected_targets = compute_policy_targets(policy, obs[[1, 3]], commands[[1, 3]])
    for candidate in (policy, sf.load_policy("exported.onnx")):
        targets = compute_policy_targets(candidate, obs, commands)
        np.testing.assert_allclose(targets, [obs[0, 6:10], *expected_targets[[0, 0, 1]]], atol=1e-6)


def test_frame_major_newest_first_history_starts_with_zeros(import_policy):
    settings = (
        'history = 2\nhistory_layout = "frame"\nhistory_order = "newest_first"\nhistory_start = "zeros"\n'
    )
    terms = 'observation = ["joint_pos", { name = "base_ang_vel", history = 1 }]'
    policy = import_policy(MINIMAL_TOML + settings + terms, input_dim=11)
    obs = np.arange(14.0).reshape(2, 7)  # the gyroscope, then the positions
    assert record_network_inputs(policy, obs).tolist() == [
        [3, 4, 5, 6, 0, 1, 2, 0, 0, 0, 0],
        [10, 11, 12, 13, 7, 8, 9, 3, 4, 5, 6],
    ]


def test_gait_clock_with_two_legs_and_a_fractional_period(import_policy):
    term = '{ name = "gait_phase", select = ["cos", "sin"], phases = [0, 0.5] }'
    policy = import_policy(f'{MINIMAL_TOML}gait_period = "2/3"\nobservation = [{term}]', input_dim=4)
    phases = 2 * np.pi * 1.5 * 0.02 * np.arange(250)[:, None] + [0, np.pi]
    expected_inputs = np.hstack([np.cos(phases), np.sin(phases)])
    np.testing.assert_allclose(record_network_inputs(policy, np.zeros((250, 4))), expected_inputs, atol=1e-5)


def test_holosoma_terms_are_sorted_by_name(import_policy):
    terms = {
        "sin_phase": {},
        "dof_pos": {},
        "command_lin_vel": {"scale": 2},
        "command_ang_vel": {},
        "cos_phase": {},
    }
    entries = {
        "dof_names": POLICY_JOINTS,
        "kp": [20] * 4,
        "kd": [1] * 4,
        "action_scale": 0.25,
        "command_ranges": {"lin_vel_x": [-1, 1], "lin_vel_y": [-1, 1], "ang_vel_yaw": [-2, 2]},
        "experiment_config": {"observation": {"groups": {"actor_obs": {"terms": terms}}}},
    }
    metadata = {key: json.dumps(value) for key, value in entries.items()}
    policy = import_policy(
        "period = 0.02\ndefault_pose = 0\ngait_period = 1", metadata=metadata, input_dim=11
    )
    inputs = record_network_inputs(
        policy, np.tile([1.0, 2, 3, 4], (2, 1)), np.array([[0.1, 0.2, 0.3], [0, 0, 0]])
    )
    expected_inputs = [[0.3, 0.2, 0.4, 1, -1, 3, 1, 4, 2, 0, 0], [0, 0, 0, -1, -1, 3, 1, 4, 2, 0, 0]]
    np.testing.assert_allclose(inputs, expected_inputs, atol=1e-6)


def test_isaac_descriptors_with_base_velocity_and_uncommanded_joints(import_policy):
    policy = import_policy(yaml=ISAAC_YAML, input_dim=5, output_dim=2)
    assert policy.evidence["unmeasurable"] == ["base_lin_vel"]
    assert "cannot measure base_lin_vel" in str(policy)
    assert policy.world.period == 0.04

    data = mujoco.MjData(mujoco.MjModel.from_xml_path(str(ROBOT_FILE)))
    data.qpos[3:] = [0.8, 0, 0.6, 0, 0.3, 0.4, 0.5, 0.6]
    data.qvel = np.arange(10) / 10
    mujoco.mj_forward(data.model, data)
    velocity = np.empty(6)
    mujoco.mj_objectVelocity(data.model, data, mujoco.mjtObj.mjOBJ_BODY, 1, velocity, 0)
    inputs = np.float32([[*(2 * velocity[3:] @ data.xmat[1].reshape(3, 3)), 0.3 - 0.1, 0.5 - 0.2]])
    outputs = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": inputs})[0][0]
    signals = policy.world.compute_signals(np.hstack([data.qpos, data.qvel])[None], np.zeros((1, 4)))
    targets, _ = policy.step(signals.stack(policy.world.observation))
    expected_targets = [0.1, np.clip(0.5 * outputs[0], -0.1, 0.1), 0.2 + 0.5 * outputs[1], 0]
    np.testing.assert_allclose(targets[0], expected_targets, atol=1e-5)


def test_placeholder_gains_and_defaults_are_reported(import_policy):
    metadata = MJLAB_METADATA | {"joint_stiffness": "1,1,1,1", "joint_damping": "0,0,0,0"}
    policy = import_policy(f"period = 0.02\ngait_period = 0.6\n{COMMANDS_TOML}", metadata=metadata)
    assert policy.action_spec.kp.tolist() == [20] * 4
    assert "are placeholders" in str(policy)
    assert "those of the robot's servos" in str(policy)


def test_override_settles_a_contradiction(import_policy):
    policy = import_policy('stiffness = 9\noverride = ["stiffness"]', DEPLOY_YAML, MJLAB_METADATA)
    assert policy.action_spec.kp.tolist() == [9] * 4


def edit_toml(old, new):
    assert old in POLICY_TOML
    return {"toml": POLICY_TOML.replace(old, new)}


def edit_yaml(old, new):
    assert old in DEPLOY_YAML
    return {"yaml": DEPLOY_YAML.replace(old, new), "metadata": MJLAB_METADATA}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "observation is missing"),
        ({"metadata": MJLAB_METADATA}, "period is missing"),
        ({"metadata": MJLAB_METADATA, "toml": "period = 0.02"}, "commands is missing"),
        (
            {"metadata": MJLAB_METADATA | {"action_scale": "big"}},
            "action_scale must be comma-separated numbers",
        ),
        ({"yaml": DEPLOY_YAML}, "joints is missing: the SDK's joint order is not known"),
        ({"toml": POLICY_TOML, "output_dim": 3}, "3 outputs.*action_joints"),
        ({"toml": POLICY_TOML + "history_order = 'oldest_first'"}, r"history_order is inside \[commands\]"),
        (edit_toml("action_scale = 0.25", ""), "action_scale is missing"),
        (edit_toml("damping = 0.5", ""), "damping is missing"),
        (edit_toml("gait_period = 0.6", ""), "gait_period is missing"),
        (edit_toml('history_layout = "term"', ""), "history_layout is missing"),
        (edit_toml("history = 3", "history = 2"), "observation has 46 values .* obs has 69"),
        (edit_toml("action_scale", "actions_scale"), "unknown key 'actions_scale'"),
        (edit_toml("last_action", "height_scan"), "unknown term 'height_scan'"),
        (edit_toml("'hr'", "'tail'"), r"\(in joints\) 'tail'"),
        (edit_toml("'hr'", "'hl'"), "joints has hl twice"),
        (edit_toml('"*" = 20, ', ""), "stiffness in policy.toml has no values for fl"),
        (edit_toml("[0.1, -0.2, ", "["), "default_pose in policy.toml has 2 values"),
        (edit_toml("scale = 0.5", "scale = [1, 2]"), "scale of base_ang_vel has 2 values"),
        (edit_yaml("[20, 20, 30, 30]", "[30, 20, 30, 20]"), "joint_stiffness in .* contradicts stiffness in"),
        (edit_yaml("1e-1", "0.05"), "scale of joint_vel_rel: 0.1 against 0.05"),
        (edit_yaml("step_dt: 0.02", ""), "step_dt is missing"),
        (edit_yaml("[2, 0, 3, 1]", "[2, 0, 3, 3]"), "joint_ids_map repeats an index"),
        (edit_yaml("step_dt: 0.02", "step_dt: 0.02\nstep_dt: 0.01"), "duplicate key.*line 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_missing_or_contradictory_key_is_named(import_policy, arguments, message):
    with pytest.raises(sf.SurefootError, match=message):
        import_policy(**arguments)


def test_motors_need_gains_from_the_description(tmp_path):
    robot_file = tmp_path / "motors.xml"
    robot_file.write_text(ROBOT_FILE.read_text().replace("<position joint", '<motor ctrlrange="-6 6" joint'))
    (tmp_path / "policy.toml").write_text(MINIMAL_TOML + 'observation = ["joint_pos"]')
    with pytest.raises(sf.SurefootError, match="stiffness is missing"):
        sf.import_policy(write_network(tmp_path / "policy.onnx", 4), robot_file, tmp_path / "policy.toml")


def test_arm_policy_with_world_signals_and_clipped_outputs(arm, tmp_path):
    terms = '["joint_pos", "last_action", { name = "signals", select = ["hand.z"] }]'
    (tmp_path / "policy.toml").write_text(f"{MINIMAL_TOML}action_clip = 0.01\nobservation = {terms}")
    network_path = write_network(tmp_path / "policy.onnx", 5, output_dim=2)
    policy = sf.import_policy(network_path, arm, tmp_path / "policy.toml")
    assert policy.evidence["unmeasurable"] == ["hand.z"]
    assert policy.task is None
    assert np.abs(sf.record(policy.world, policy, 10).actions).max() == pytest.approx(0.01)


def test_commands_run_on_an_imported_policy(run_cli):
    write_network("policy.onnx", 3 * FRAME_DIM, {"run_path": "test"}, is_recurrent=True)
    Path("policy.toml").write_text(POLICY_TOML)
    Path("robot.toml").write_text(f"mjcf = '{ROBOT_FILE}'\nepisode_steps = 40")

    def run_json(*arguments):
        status, stdout, stderr = run_cli(*arguments, "--json")
        assert status == 0, stderr
        return json.loads(stdout)

    run_json("import", "policy.onnx", "--robot", "robot.toml", "--config", "policy.toml", "-o", "saved")
    assert run_json("info", "saved")["commands"] == {"vx": [-0.5, 1], "vy": [-0.5, 0.5], "yaw_rate": [-1, 1]}
    nominal, varied = (
        run_json("evaluate", "saved", "--episodes", 2, *vary) for vary in ([], ["--vary", "kp=0.2x"])
    )
    assert nominal["policies"]["saved"]["returns"] != varied["policies"]["saved"]["returns"]
    run_json("record", "saved", "--steps", 80, "-o", "log.npz")
    assert run_json("check", "saved", "log.npz")["consistent"] is True
    assert run_json("export", "saved", "-o", "exported.onnx")["obs"] == 14
    policy = sf.load_policy("saved")
    session = PlaySession(policy.world, policy, seed=0)
    session.step()
    assert session.step_count == 1

    run_json("export", "saved", "--drop-in", "-o", "drop-in.onnx")
    source, drop_in = map(onnx.load, ("policy.onnx", "drop-in.onnx"))
    assert (drop_in.graph.input, drop_in.graph.output) == (source.graph.input, source.graph.output)
    assert drop_in.metadata_props == source.metadata_props
    np.testing.assert_array_equal(*map(compute_reference_targets, ("policy.onnx", "drop-in.onnx")))

    for arguments, message in (
        (["adapt", "saved", "log.npz", "--method", "found", "-o", "adapted"], "needs a foundation model"),
        (["export", "exported.onnx", "--drop-in", "-o", "other.onnx"], "--drop-in needs a policy from"),
        (["import", "exported.onnx", "--robot", "robot.toml", "-o", "other"], "needs no import"),
    ):
        status, _, stderr = run_cli(*arguments)
        assert (status, stderr.count("\n")) == (2, 1)
        assert message in stderr
