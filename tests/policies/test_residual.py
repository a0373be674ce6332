import numpy as np
import onnx
import onnxruntime
import pytest

from surefoot.policies.imported.network import ImportedNetwork
from surefoot.policies.imported.residual import add_residual
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.onnx.graph import OnnxGraph
from tests.trainer_policies import write_network

INPUT_DIM = 7


@pytest.mark.parametrize("options", [{}, {"is_recurrent": True}, {"has_constant_batch": True}])
def test_residuals_add_to_the_output_and_keep_the_ports(tmp_path, options):
    path = write_network(tmp_path / "policy.onnx", INPUT_DIM, {"action_scale": "0.25"}, **options)
    rng = np.random.default_rng(0)
    shapes = [((INPUT_DIM + 4, 8), 8), ((8, 4), 4)]
    mlp = NumpyMLP(tuple(tuple(np.float32(rng.normal(0, 0.3, size)) for size in pair) for pair in shapes))
    max_residuals = np.float32([1, 2, 3, 4])
    session = onnxruntime.InferenceSession(path)
    feed = {port.name: np.float32(rng.normal(size=port.shape)) for port in session.get_inputs()}
    expected_actions, *expected_states = session.run(None, feed)

    network = ImportedNetwork(OnnxGraph.from_file(path))
    for _ in range(2):  # a repaired policy can be repaired again
        network = add_residual(network, mlp, max_residuals)
        expected_actions += max_residuals * np.tanh(mlp(np.hstack([feed["obs"], expected_actions])))
    model = network.source.model
    onnx.checker.check_model(model)
    actions, *states = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(actions, expected_actions, atol=1e-5)
    np.testing.assert_allclose(states, expected_states, atol=1e-6)
    source = onnx.load(path)
    assert (model.graph.input, model.graph.output) == (source.graph.input, source.graph.output)
    assert (model.metadata_props, model.opset_import) == (source.metadata_props, source.opset_import)
