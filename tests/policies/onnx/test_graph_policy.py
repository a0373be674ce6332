"""Third-party ONNX files as policies."""

import gymnasium
import numpy as np
import onnx
import onnx.parser
import pytest
from gymnasium.wrappers import DiscretizeAction
from onnx.numpy_helper import from_array

import surefoot as sf
from surefoot.common import storage

IF_BODY = """c = Constant<value = bool {1}>()
    y = If(c)<then_branch = a () => (float[N, 1] p) { p = MatMul(x, W) },
              else_branch = b () => (float[N, 1] q) { q = MatMul(x, W) }>"""
LOCAL_FUNCTION = """<domain: "my", opset_import: ["": 13, "com.microsoft": 1]>
    Layer (a, b) => (c) { c = com.microsoft.FusedMatMul(a, b) }"""


def make_model(
    body="y = MatMul(x, W)", input_type="float[N, 3]", output_type="float[N, 1]", opset=13, functions=""
):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": {opset}, "my": 1]>
        policy ({input_type} x) => ({output_type} y) {{ {body} }} {functions}""")
    model.graph.initializer.append(from_array(np.float32([[1], [2], [3]]), "W"))
    return model


def make_sparse_model():
    model = make_model()
    values = from_array(np.float32([1, 2, 3]), "W")
    weights = onnx.helper.make_sparse_tensor(values, from_array(np.arange(3)), [3, 1])
    model.graph.sparse_initializer.append(weights)
    del model.graph.initializer[:]
    return model


def serialize_with_external_data(location, length=None):
    model = make_model()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, length=length)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(make_model(opset=9), id="old_opset"),
        pytest.param(make_model(opset=21), id="new_opset"),
        pytest.param(make_model(input_type="float[4, 3]", output_type="float[4, 1]"), id="fixed_batch"),
        pytest.param(make_model(input_type="float[N, K]"), id="dynamic_obs_dim"),
        pytest.param(make_model(IF_BODY), id="subgraph"),
        pytest.param(make_model("y = my.Layer(x, W)", functions=LOCAL_FUNCTION), id="local_function"),
        pytest.param(make_sparse_model(), id="sparse_initializer"),
    ],
)
def test_third_party_graph_runs_and_exports_self_contained(model, tmp_path):
    onnx.save(model, tmp_path / "source.onnx", save_as_external_data=True, size_threshold=0)
    policy = sf.load_policy(tmp_path / "source.onnx").bind_to_world(sf.make_world("Pendulum-v1"))
    export_path = tmp_path / "output" / "export.onnx"
    policy.export(export_path)
    obs = np.random.default_rng(0).normal(size=(5, 3))
    expected = np.clip(obs @ [[1], [2], [3]], -2, 2)
    np.testing.assert_allclose(policy.step(obs)[0], expected, atol=1e-5)
    np.testing.assert_allclose(sf.load_policy(export_path).step(obs)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("is_one_hot", "expected_action"), [(False, [0, 1, 0]), (True, 1)])
def test_policy_without_world_saves_and_predicts(is_one_hot, expected_action, tmp_path):
    model = make_model("y = Identity(x)", output_type="float[N, 3]")
    onnx.helper.set_model_props(model, {"action_is_one_hot": str(is_one_hot).lower()})
    onnx.save(model, tmp_path / "source.onnx")
    sf.load_policy(tmp_path / "source.onnx").save(tmp_path / "saved")
    assert storage.read_manifest(tmp_path / "saved")["world"] == {"kind": "unknown", "discrete": is_one_hot}
    policy = sf.load_policy(tmp_path / "saved")
    assert policy.world is None
    assert policy.predict(np.eye(3)[1])[0].tolist() == expected_action
    with pytest.raises(sf.SurefootError, match="does not record which world"):
        policy.require_world()


def test_external_data_outside_graph_directory_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights").write_bytes(bytes(12))
    record = {"graph": True, "task": None, "evidence": {}, "world": {"kind": "unknown", "discrete": False}}
    arrays = {"policy.onnx": np.frombuffer(serialize_with_external_data("weights"), np.uint8)}
    storage.save_artifact("saved", "policy", record, arrays)
    with pytest.raises(sf.SurefootError, match="stores W in another file"):
        sf.load_policy("saved")
    for location in ("../weights", str(tmp_path / "weights"), "weights"):
        (tmp_path / "saved" / "a.onnx").write_bytes(serialize_with_external_data(location))
        with pytest.raises(sf.SurefootError, match="data file beside it"):
            sf.load_policy("saved/a.onnx")


def test_oversized_file_raises(tmp_path):
    with (path := tmp_path / "a.onnx").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(sf.SurefootError, match="over the limit"):
        sf.load_policy(path)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(serialize_with_external_data("data", length=2**31), id="external_data"),
        pytest.param(make_model(input_type="float[1000000000, 3]").SerializeToString(), id="port"),
    ],
)
def test_oversized_declaration_raises(content, tmp_path):
    (tmp_path / "a.onnx").write_bytes(content)
    with pytest.raises(sf.SurefootError, match="over the limit"):
        sf.load_policy(tmp_path / "a.onnx")


def test_out_of_range_discrete_action_raises(tmp_path):
    model = make_model("z = MatMul(x, W) y = Cast<to = 7>(z)", output_type="int64[N, 1]")
    onnx.save(model, tmp_path / "a.onnx")
    world = sf.make_world(lambda: DiscretizeAction(gymnasium.make("Pendulum-v1"), 2))
    policy = sf.load_policy(tmp_path / "a.onnx").bind_to_world(world)
    assert policy.step(np.eye(3)[:1])[0].tolist() == [[0, 1]]
    with pytest.raises(sf.SurefootError, match="returned -1"):
        policy.step(-np.eye(3)[:1])
