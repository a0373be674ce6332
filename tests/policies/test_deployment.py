"""Binding a policy to a world by name, and its action after an invalid observation."""

import itertools
import json
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import surefoot as sf
from surefoot.adaptation.baselines import pad
from surefoot.policies.belief_encoder import BeliefEncoder
from surefoot.policies.goal_planner import GoalPlanner
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.onnx.graph_policy import GraphPolicy

ACTUATORS = (
    '<position name="a" joint="a" kp="5" ctrlrange="-1 2"/>',
    '<position name="b" joint="b" kp="5" gear="2" ctrlrange="-2 1"/>',
    '<motor name="c" joint="c" ctrlrange="-1 3"/>',
)
OBSERVATION = ("a.pos", "b.pos", "c.pos", "c.vel")
HOME_ACTION = [0.9, -0.8, 0.0]  # the keyframe's angles times the gears, and no torque
TASK = "a.pos + 2 * b.pos + 3 * c.pos"
INVALID_VALUES = [np.nan, np.inf, -np.inf, 3e38]


def make_robot(directory, order=(0, 1, 2), observation=OBSERVATION, period=0.02, last_joint="c"):
    bodies = "".join(
        f'<body pos="{index} 0 1"><joint name="{name}" damping="1"/><geom size="0.2" mass="5"/></body>'
        for index, name in enumerate(["a", "b", last_joint])
    )
    actuators = "".join(ACTUATORS[index] for index in order).replace('joint="c"', f'joint="{last_joint}"')
    (directory / "robot.xml").write_text(
        f"<mujoco><worldbody>{bodies}</worldbody><actuator>{actuators}</actuator>"
        '<keyframe><key name="home" qpos="0.9 -0.4 0.3"/></keyframe></mujoco>'
    )
    (directory / "robot.toml").write_text(
        f'mjcf = "robot.xml"\nperiod = {period}\nepisode_steps = 10\nobservation = {json.dumps(observation)}'
    )
    return sf.make_world(directory / "robot.toml")


def make_mlp(*sizes):
    rng = np.random.default_rng(sizes)
    return NumpyMLP(
        tuple(
            (rng.standard_normal((input_dim, output_dim), np.float32) / 3, np.zeros(output_dim, np.float32))
            for input_dim, output_dim in itertools.pairwise(sizes)
        )
    )


def make_policy(kind, world, directory):
    ones = np.ones(2, np.float32)
    policy = sf.LatentPolicy(world, make_mlp(8, 16, 3), ones, ones)
    if kind == "goal":
        return replace(
            policy, goal_planner=GoalPlanner(make_mlp(4, 2), ones, np.eye(2, dtype=np.float32), ones)
        )
    if kind == "online":
        networks = [make_mlp(*sizes) for sizes in ((7, 6), (14, 2), (6, 2), (6, 2))]
        belief = BeliefEncoder(*networks, -ones, ones, 100)
        return policy.with_online_belief(belief, belief.empty_evidence)
    if kind == "pad":
        networks = make_mlp(4, 5, 3), make_mlp(10, 6, 3)
        return GraphPolicy(world, pad.build_pad_graph(world, *networks, np.zeros(4), np.ones(4), 0.1))
    if kind == "stitched":
        policy.export(path := directory / "source.onnx")
        anchors = np.random.default_rng(0).normal(size=(60, 4))
        return sf.stitch(path, path, (anchors, anchors), map="naive")
    return policy


def make_step_functions(policy, directory):
    """Return `step` of the policy, of its export in Surefoot, and of its export in plain ONNX Runtime."""
    policy.export(path := directory / "policy.onnx")
    session = onnxruntime.InferenceSession(path)
    memory_ports = session.get_inputs()[1:]

    def run_session(obs, memory=None):
        if not memory_ports:
            return session.run(["action"], {"obs": obs})[0], None
        if memory is None:
            memory = np.zeros((len(obs), memory_ports[0].shape[1]), np.float32)
        return session.run(["action", "next_memory"], {"obs": obs, "memory": memory})

    return policy.step, sf.load_policy(path).step, run_session


def compute_returns(world, policy):
    return sf.evaluate(world, TASK, policy, episodes=2).returns["policy"]


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return make_robot(tmp_path_factory.mktemp("robot"))


@pytest.fixture(scope="module")
def reordered_robot(tmp_path_factory):
    return make_robot(tmp_path_factory.mktemp("reordered"), (2, 0, 1), ("c.vel", "b.pos", "a.vel", "a.pos"))


@pytest.mark.parametrize("kind", ["latent", "online", "pad", "stitched"])
def test_bind_to_reordered_world_preserves_returns(robot, reordered_robot, kind, tmp_path):
    policy = make_policy(kind, robot, tmp_path)
    expected = compute_returns(robot, policy)
    policy.save(tmp_path / "saved")
    policy.export(tmp_path / "policy.onnx")
    bound = sf.load_policy(tmp_path / "policy.onnx").bind_to_world(reordered_robot)
    bound.save(tmp_path / "bound")
    bound.export(tmp_path / "bound.onnx")
    for name in ("saved", "policy.onnx", "bound", "bound.onnx"):
        for world in (robot, reordered_robot):
            returns = compute_returns(world, sf.load_policy(tmp_path / name))
            np.testing.assert_allclose(returns, expected, atol=1e-4, err_msg=name)
    invalid_obs = np.full(4, np.nan)
    np.testing.assert_allclose(bound.predict(invalid_obs)[0], np.roll(HOME_ACTION, 1), atol=1e-6)


def test_stitch_for_reordered_world_binds_by_name(robot, reordered_robot, tmp_path):
    policy = make_policy("latent", robot, tmp_path)
    policy.export(path := tmp_path / "policy.onnx")
    anchors = np.random.default_rng(0).normal(size=(60, 4))
    sf.stitch(path, path, (anchors, anchors), map="naive", world=reordered_robot).save(tmp_path / "saved")
    stitched = sf.load_policy(tmp_path / "saved")
    restitched = sf.stitch(stitched, path, (anchors, anchors), map="naive")
    for candidate in (stitched, restitched):
        returns = compute_returns(reordered_robot, candidate)
        np.testing.assert_allclose(returns, compute_returns(robot, policy), atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"period": 0.04}, r"acts every 0\.02 s, and robot every 0\.04 s"),
        ({"last_joint": "d", "observation": ["a.pos", "b.pos", "d.pos", "d.vel"]}, "reads c.pos, c.vel"),
        ({"order": (0, 1)}, "commands a.ctrl, b.ctrl, c.ctrl"),
    ],
)
def test_bind_to_mismatched_world_raises(robot, changes, message, tmp_path):
    world = make_robot(tmp_path, **changes)
    policies = [make_policy(kind, robot, tmp_path) for kind in ("latent", "stitched")]
    for policy in (*policies, sf.load_policy(tmp_path / "source.onnx")):
        with pytest.raises(sf.SurefootError, match=message):
            compute_returns(world, policy)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["latent", "goal", "online", "pad", "stitched"])
def test_invalid_first_observation_returns_home_action(robot, kind, tmp_path):
    obs = np.random.default_rng(0).standard_normal((5, 4), np.float32)
    corrupted = obs.copy()
    corrupted[range(4), range(4)] = INVALID_VALUES
    for step in make_step_functions(make_policy(kind, robot, tmp_path), tmp_path):
        actions, memory = step(corrupted)
        np.testing.assert_allclose(actions[:4], [HOME_ACTION] * 4, atol=1e-6)
        np.testing.assert_array_equal(actions[4], step(obs)[0][4])
        assert memory is None or not memory[:4].any()


@pytest.mark.parametrize("value", INVALID_VALUES)
def test_invalid_observation_holds_online_action_and_context(robot, value, tmp_path):
    policy = make_policy("online", robot, tmp_path)
    observations = np.random.default_rng(0).standard_normal((7, 2, 4), np.float32)
    observations[3:5, 0, 1] = value
    trajectories = []
    for step in make_step_functions(policy, tmp_path):
        memory = None
        actions = []
        contexts = []
        for obs in observations:
            action, memory = step(obs, memory)
            assert np.isfinite(memory).all()
            actions.append(action)
            contexts.append(policy.believed(memory))
        assert np.diff(actions, axis=0).any(axis=2).T.tolist() == [[1, 1, 0, 0, 1, 1], [1] * 6]
        assert np.diff(contexts, axis=0).any(axis=2).T.tolist() == [[1, 1, 0, 0, 0, 1], [1] * 6]
        trajectories.append(actions)
    np.testing.assert_allclose(trajectories[1:], trajectories[:2], atol=1e-5)


def test_invalid_image_repeats_last_discrete_action(tmp_path):
    policy = sf.load_policy("lander-white-a")
    images = np.random.default_rng(0).uniform(0, 255, (8, 1, 1, 3)).astype(np.float32)
    images = np.broadcast_to(images, (8, *policy.world.image_shape))
    corrupted = images.copy()
    corrupted[:, 5, 5, 0] = np.nan
    for step in make_step_functions(policy, tmp_path):
        assert step(corrupted)[0].tolist() == [[1, 0, 0, 0]] * 8
        actions, memory = step(images[::-1].copy(), step(images.copy())[1])
        assert actions[:, 1:].any()
        held_actions, next_memory = step(corrupted, memory)
        np.testing.assert_array_equal(held_actions, actions)
        np.testing.assert_array_equal(next_memory, memory)
    nodes = onnx.load(tmp_path / "policy.onnx").graph.node
    assert len({node.name for node in nodes} - {""}) == len(nodes)


def test_online_export_has_memory_ports_and_unique_node_names(robot, tmp_path):
    """ONNX Runtime 1.20 and 1.21 cannot load it with unnamed nodes."""
    make_policy("online", robot, tmp_path).export(tmp_path / "policy.onnx")
    graph = onnx.load(tmp_path / "policy.onnx").graph
    ports = {
        port.name: port.type.tensor_type.shape.dim[1].dim_value for port in (*graph.input, *graph.output)
    }
    assert ports == {"obs": 4, "memory": 23, "action": 3, "next_memory": 23}
    assert len({node.name for node in graph.node} - {""}) == len(graph.node)


@pytest.mark.parametrize("opset", [7, 13, 18])
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_third_party_graph_is_guarded_and_its_metadata_ignored(robot, opset, dtype, tmp_path):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": {opset}]> policy ({dtype}[N, 2, 2] x) => ({dtype}[N, 3] y)
        <{dtype}[4, 3] W = {{1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0}}>
        {{ root = Sqrt(x) flat = Flatten(root) y = MatMul(flat, W) }}"""
    )
    onnx.helper.set_model_props(model, {"observation_names": "joint_pos,joint_vel"})
    onnx.save(model, tmp_path / "third_party.onnx")
    sf.load_policy(tmp_path / "third_party.onnx").export(tmp_path / "unbound.onnx")
    obs = np.array([[0.25] * 4, [np.inf] * 4, [-1] * 4])  # the last is valid, and has no square root
    for name in ("third_party.onnx", "unbound.onnx"):
        policy = sf.load_policy(tmp_path / name)
        np.testing.assert_allclose(policy.step(obs)[0], [[0.5] * 3, [0] * 3, [0] * 3])
        np.testing.assert_allclose(
            policy.bind_to_world(robot).step(obs)[0], [[0.5] * 3, HOME_ACTION, HOME_ACTION]
        )
