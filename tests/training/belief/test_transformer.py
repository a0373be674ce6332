"""The belief's transformer, against PyTorch's own encoder layer and across its three implementations."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import surefoot as sf
from surefoot.common import storage
from surefoot.evaluation.rollout import collect_rollout
from surefoot.nn import Normalizer
from surefoot.policies import set_transformer
from surefoot.policies.set_transformer import CONTEXT_LENGTH, MODEL_DIM
from surefoot.training.belief.transformer import FEEDFORWARD_DIM, HistoryTransformer

INPUT_DIM = 5
SMALL_RUN = {"updates": 1, "capacity": 8000, "sample": 64}


@pytest.fixture(scope="module")
def trainable_transformer():
    return HistoryTransformer(INPUT_DIM, torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def exported_transformer(trainable_transformer):
    return trainable_transformer.export_transformer(Normalizer(INPUT_DIM))


@torch.no_grad()
def create_reference_layer(layer):
    reference = nn.TransformerEncoderLayer(
        MODEL_DIM, set_transformer.NUM_HEADS, FEEDFORWARD_DIM, dropout=0, norm_first=True
    )
    reference.norm1 = reference.norm2 = nn.RMSNorm(MODEL_DIM, set_transformer.NORM_EPSILON)
    attention = reference.self_attn
    parameters = [
        (attention.in_proj_weight, attention.in_proj_bias),
        *(
            (linear.weight, linear.bias)
            for linear in (attention.out_proj, reference.linear1, reference.linear2)
        ),
    ]
    arrays = [pair for network in layer for pair in network.layers]
    for (weight, bias), (weight_array, bias_array) in zip(parameters, arrays, strict=True):
        weight.copy_(torch.from_numpy(weight_array.T))
        bias.copy_(torch.from_numpy(bias_array))
    return reference


def test_transformer_equals_pytorch_encoder_and_ignores_order_and_padding(exported_transformer):
    features = np.random.default_rng(0).normal(0, 3, (30, INPUT_DIM))
    layers = [create_reference_layer(layer) for layer in exported_transformer.layers]
    reference = nn.Sequential(*layers, layers[0].norm1)
    expected = reference(torch.from_numpy(exported_transformer.embedding(features[:20]))).detach().numpy()
    order = np.random.default_rng(1).permutation(30)
    embeddings = exported_transformer(features[order], order < 20)[np.argsort(order)]
    np.testing.assert_allclose(embeddings[:20], expected, atol=1e-4)


def test_training_batch_equals_each_history_alone(trainable_transformer, exported_transformer):
    rng = np.random.default_rng(0)
    history_ids = rng.permutation(np.repeat([0, 2, 3], [1, CONTEXT_LENGTH, 2 * CONTEXT_LENGTH + 3]))
    features = rng.normal(0, 3, (len(history_ids), INPUT_DIM)).astype(np.float32)
    embeddings = trainable_transformer(torch.from_numpy(features), history_ids).detach().numpy()
    for history_id in (0, 2, 3):
        is_member = history_ids == history_id
        expected = exported_transformer.embed_history(features[is_member])
        np.testing.assert_allclose(embeddings[is_member], expected, atol=0.06)  # training may use bfloat16


def test_exported_online_memory_matches_policy_beyond_context_length(tmp_path):
    settings = sf.PretrainSettings(belief=sf.BeliefSettings(updates=2), **SMALL_RUN)
    model = sf.pretrain("ant-wind", tmp_path / "model", method="belief-fb", steps=1, settings=settings)
    assert model.belief.transformer
    assert storage.read_manifest(tmp_path / "model")["format"] == 2
    policy = model.prompt("forward", online=True)
    policy.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    initial_states = model.world.sample_initial_states(np.random.default_rng(0), 1)
    episode = collect_rollout(model.world, policy, initial_states, CONTEXT_LENGTH + 10).to_episodes()
    memory = None
    onnx_memory = np.zeros((1, policy.memory_dim), np.float32)
    for obs in episode.observations[:, None]:
        _, memory = policy.step(obs, memory)
        _, onnx_memory = session.run(None, {"obs": obs, "memory": onnx_memory})
        np.testing.assert_allclose(onnx_memory, memory, rtol=1e-3, atol=1e-3)


def test_checkpoint_that_names_no_encoder_resumes_without_transformer(tmp_path):
    settings = sf.PretrainSettings(belief=sf.BeliefSettings(encoder="pooling", updates=2), **SMALL_RUN)
    sf.pretrain("ant-wind", tmp_path, method="belief-fb", steps=1, settings=settings)
    path = tmp_path / "training" / storage.MANIFEST_NAME
    record = json.loads(path.read_text())
    del record["recipe"]["settings"]["belief"]["encoder"]
    path.write_text(json.dumps(record))
    model = sf.pretrain("ant-wind", tmp_path, steps=2, resume=True)
    assert model.training["updates"] == 2
    assert model.belief.transformer is None
