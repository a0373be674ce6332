"""Small random policies for `four_legs.xml`, written as other trainers export them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

ROBOT_FILE = Path(__file__).parent / "worlds" / "robots" / "four_legs.xml"
ROBOT_JOINTS = ["fl", "fr", "hl", "hr"]
POLICY_JOINTS = ["hl", "fl", "hr", "fr"]
DEFAULT_POSE = np.array([0.1, -0.2, 0.15, -0.05])  # in the policy's order
STATE_DIM = 5

POLICY_TOML = f"""
period = 0.02
joints = {POLICY_JOINTS}
default_pose = {DEFAULT_POSE.tolist()}
action_scale = 0.25
stiffness = {{ "*" = 20, "h*" = 30 }}
damping = 0.5
history = 3
history_layout = "term"
gait_period = 0.6
gait_min_command = 0.1
observation = [
    {{ name = "base_ang_vel", scale = 0.5 }},
    "projected_gravity",
    "velocity_commands",
    "gait_phase",
    "joint_pos_rel",
    {{ name = "joint_vel_rel", scale = 0.1, clip = [-4, 4] }},
    "last_action",
]

[commands]
yaw_rate = [-1, 1]
vx = [-0.5, 1]
vy = [-0.5, 0.5]
"""
FRAME_DIM = 23


def write_network(
    path, input_dim, metadata=None, *, output_dim=4, is_recurrent=False, has_constant_batch=False
):
    """Write a random network with a batch size of 1. A recurrent one has Isaac Lab's LSTM ports."""
    rng = np.random.default_rng(0)
    constants = {"bias": rng.normal(0, 0.1, output_dim)}
    inputs = {"obs": [1, input_dim]}
    outputs = {"actions": [1, output_dim]}
    if is_recurrent:
        constants["W"] = rng.normal(0, input_dim**-0.5, (1, 4 * STATE_DIM, input_dim))
        constants["R"] = rng.normal(0, 0.3, (1, 4 * STATE_DIM, STATE_DIM))
        constants["output"] = rng.normal(0, 1.5, (STATE_DIM, output_dim))
        inputs |= dict.fromkeys(["h_in", "c_in"], (1, 1, STATE_DIM))
        outputs |= dict.fromkeys(["h_out", "c_out"], (1, 1, STATE_DIM))
        nodes = [
            helper.make_node("Unsqueeze", ["obs"], ["sequence"], axes=[0]),
            helper.make_node(
                "LSTM",
                ["sequence", "W", "R", "", "", "h_in", "c_in"],
                ["", "h_out", "c_out"],
                hidden_size=STATE_DIM,
            ),
            helper.make_node("Squeeze", ["h_out"], ["hidden"], axes=[0]),
        ]
    else:
        constants["input"] = rng.normal(0, input_dim**-0.5, (input_dim, 16))
        constants["output"] = rng.normal(0, 0.25, (16, output_dim))
        shape = numpy_helper.from_array(np.array([1 if has_constant_batch else -1, input_dim]))
        nodes = [
            helper.make_node("Constant", [], ["shape"], value=shape),
            helper.make_node("Reshape", ["obs", "shape"], ["rows"]),
            helper.make_node("MatMul", ["rows", "input"], ["linear"]),
            helper.make_node("Tanh", ["linear"], ["hidden"]),
        ]
    nodes.append(helper.make_node("Gemm", ["hidden", "output", "bias"], ["actions"]))
    ports = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
        for shapes in (inputs, outputs)
    )
    initializers = [numpy_helper.from_array(np.float32(values), name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "policy", *ports, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


class ReferenceController:
    """Deployment code for `POLICY_TOML` that does not use Surefoot. Its arrays are in the robot's order."""

    def __init__(self, path):
        self._session = onnxruntime.InferenceSession(path)
        self._state = [np.zeros(port.shape, np.float32) for port in self._session.get_inputs()[1:]]
        self._frames = []
        self.order = [ROBOT_JOINTS.index(joint) for joint in POLICY_JOINTS]
        self.default_pose = DEFAULT_POSE
        self.action_scale = 0.25
        self.gait_period = 0.6
        self.last_action = np.zeros(4)
        self.step_count = 0

    def stack_history(self, frames):
        return np.concatenate([np.ravel(term) for term in zip(*frames, strict=True)])

    def compute_targets(self, gyro, gravity, positions, velocities, command):
        phase = 2 * np.pi * 0.02 * self.step_count / self.gait_period
        terms = [
            0.5 * gyro,
            gravity,
            command,
            np.array([np.sin(phase), np.cos(phase)]) * (np.linalg.norm(command) >= 0.1),
            positions[self.order] - self.default_pose,
            0.1 * np.clip(velocities[self.order], -4, 4),
            self.last_action,
        ]
        self._frames = [*(self._frames or [terms] * 3)[1:], terms]
        arrays = [np.float32([self.stack_history(self._frames)]), *self._state]
        feed = {port.name: array for port, array in zip(self._session.get_inputs(), arrays, strict=True)}
        (self.last_action,), *self._state = self._session.run(None, feed)
        self.step_count += 1
        targets = np.empty(4)
        targets[self.order] = self.default_pose + self.action_scale * self.last_action
        return targets
