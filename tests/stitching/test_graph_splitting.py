"""Stitching ONNX files."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import surefoot as sf

STITCH_COMMAND = (
    "stitch",
    "--encoder=source.onnx:/0/0.2/Gemm_output_0",
    "--controller=target.onnx:/0/0.1/Tanh_output_0",
    "--anchors=pairs.npz",
    "--output=out.onnx",
)


def export_onnx(module, path, batch_size=None, opset=17, output_names=("output",), obs_dim=6):
    """Export as a user would. The batch axis is dynamic unless `batch_size` is given."""
    dynamic_axes = None if batch_size else {name: {0: "n"} for name in ("input", *output_names)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (torch.zeros(batch_size or 2, obs_dim),),
            path,
            dynamo=False,
            opset_version=opset,
            input_names=["input"],
            output_names=list(output_names),
            dynamic_axes=dynamic_axes,
        )


@pytest.fixture(autouse=True)
def write_anchor_file(run_cli, agent_pair):
    """Writes pairs.npz in the temporary working directory of `run_cli`."""
    np.savez("pairs.npz", encoder_obs=agent_pair.anchors[0], controller_obs=agent_pair.anchors[1])


@pytest.mark.parametrize(("batch_size", "opsets"), [(None, (17, 17)), (1, (11, 18)), (7, (18, 9))])
def test_stitched_onnx_file_keeps_port_names(run_cli, agent_pair, run_modules, batch_size, opsets):
    export_onnx(nn.Sequential(*agent_pair.source), "source.onnx", batch_size, opsets[0])
    export_onnx(nn.Sequential(*agent_pair.target), "target.onnx", batch_size, opsets[1])
    status, stdout, stderr = run_cli(*STITCH_COMMAND, "--json")
    assert status == 0, stderr
    assert json.loads(stdout)["agreement"] > 0.999
    onnx.checker.check_model("out.onnx", full_check=True)
    source_obs, target_obs = (obs[: batch_size or 9].copy() for obs in agent_pair.anchors)
    (actions,) = onnxruntime.InferenceSession("out.onnx").run(["output"], {"input": source_obs})
    np.testing.assert_allclose(actions, run_modules(agent_pair.target, target_obs), atol=1e-3)
    assert "already exists" in run_cli(*STITCH_COMMAND)[2]


def test_info_lists_exactly_the_valid_cut_tensors(run_cli, agent_pair, residual_network):
    obs = agent_pair.anchors[1]
    export_onnx(residual_network, "residual.onnx", output_names=("action", "value"))
    cut_tensors = json.loads(run_cli("info", "residual.onnx", "--json")[1])["cuts"]
    assert cut_tensors == {
        "/first/Gemm_output_0": "Gemm, float32 (batch, 8)",
        "/Relu_output_0": "Relu, float32 (batch, 8)",
        "/Add_output_0": "Add, float32 (batch, 8)",
    }
    expected = residual_network(torch.tensor(obs))[0].detach()
    for tensor in cut_tensors:
        policy = sf.stitch(f"residual.onnx:{tensor}", ("residual.onnx", tensor), (obs, obs))
        np.testing.assert_allclose(policy.step(obs)[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("encoder", "anchors", "expected_message"),
    [
        (
            "residual.onnx:/inner/Gemm_output_0",
            "pairs.npz",
            "a skip connection carries /Relu_output_0 past it",
        ),
        (
            "residual.onnx:/relu_output_0",
            "pairs.npz",
            "unknown tensor '/relu_output_0' (did you mean '/Relu_output_0'?)",
        ),
        ("residual.onnx:value", "pairs.npz", "value is not between the input and action"),
        ("residual.onnx:action", "pairs.npz", "action is not between the input and action"),
        (
            "wide.onnx",
            "pairs.npz",
            "wide.onnx takes float32 (batch, 9), and its anchors have the shape (400, 6)",
        ),
        ("missing.onnx:x", "pairs.npz", "there is no file at missing.onnx"),
        ("truncated.onnx:x", "pairs.npz", "truncated.onnx is not a complete ONNX file"),
        ("ppo.zip", "pairs.npz", "load it in Python"),
        ("residual.onnx", "residual.onnx", "residual.onnx is not a valid .npz file"),
        ("residual.onnx", "objects.npz", "cannot be read as arrays"),
        ("residual.onnx", "missing.npz", "there is no file at missing.npz"),
    ],
)
def test_invalid_input_gives_one_line_error(run_cli, residual_network, encoder, anchors, expected_message):
    export_onnx(residual_network, "residual.onnx", output_names=("action", "value"))
    export_onnx(nn.Sequential(nn.Linear(9, 4), nn.Linear(4, 2)), "wide.onnx", obs_dim=9)
    Path("truncated.onnx").write_bytes(Path("residual.onnx").read_bytes()[:500])
    Path("ppo.zip").write_bytes(b"PK")
    np.savez("objects.npz", encoder_obs=np.array([{}] * 9), controller_obs=np.zeros(9))
    command = f"stitch --encoder {encoder} --controller residual.onnx --anchors {anchors} -o out.onnx"
    status, stdout, stderr = run_cli(*command.split())
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert expected_message in stderr
    assert not Path("out.onnx").exists()


def test_squeezed_action_after_value_output(agent_pair, run_modules, make_lambda_module):
    """The action has no batch axis, is the second output, and is named like a generated tensor."""
    obs = agent_pair.anchors[1]
    network = nn.Sequential(*agent_pair.target, make_lambda_module(lambda x: (x.sum(), x[0])))
    export_onnx(network, "squeezed.onnx", batch_size=1, output_names=("value", "add3"))
    sf.stitch("squeezed.onnx", "squeezed.onnx", (obs, obs)).export("out.onnx")
    actions = sf.load_policy("out.onnx").step(obs[:4])[0]
    np.testing.assert_allclose(actions, run_modules(agent_pair.target, obs[:4]), atol=1e-3)


def test_exported_foundation_policy_is_stitched_and_evaluated(walker_model):
    world = walker_model.world
    policy = walker_model.prompt("walk")
    path = Path("walk.onnx")
    policy.export(path)
    obs = sf.record(world, policy, 2000).observations
    stitched = sf.stitch(path, path, (obs, obs), map="saps", world=world)
    evaluation = sf.evaluate(world, "walk", stitched=stitched, exported=sf.load_policy(path), episodes=2)
    assert evaluation["stitched"].mean > 900
    assert evaluation["exported"].mean > 900


def test_exported_pixel_agent_is_cut_at_its_latent():
    sf.load_policy("car-slow").export("slow.onnx")
    images = np.random.default_rng(0).integers(256, size=(10, 96, 96, 3), dtype=np.uint8)
    assert sf.stitch("slow.onnx", "slow.onnx", (images, images)).evidence["widths"] == [128, 128]
    assert json.loads(sf.load_policy("slow.onnx").graph.metadata["world_settings"])["rules"] == "slow"
