"""An exported policy in ONNX Runtime, as a robot's control loop runs it. It does not use Surefoot."""

import json

import numpy as np
import onnxruntime


class ExportedController:
    """Maps named sensor readings and a command to joint targets, and keeps the graph's memory."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options)
        entries = self._session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(text) for key, text in entries.items()}
        self.period = self.metadata["control_period"]
        self.actuator_names = [name.removesuffix(".ctrl") for name in self.metadata["action_names"]]
        self.reset()

    def reset(self):
        self._memory = np.zeros((1, self._session.get_inputs()[-1].shape[1]), np.float32)

    def compute_targets(self, readings, command):
        """Return the targets (action_dim,) in rad. `readings` and `command` map names to numbers."""
        obs = [readings[name] for name in self.metadata["observation_names"]]
        inputs = {"obs": np.float32([obs]), "memory": self._memory}
        if command_names := self.metadata.get("command_names"):
            inputs["command"] = np.float32([[command[name] for name in command_names]])
        targets, self._memory = self._session.run(["action", "next_memory"], inputs)
        return targets[0]
