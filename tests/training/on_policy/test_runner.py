import json
import signal
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

import surefoot as sf
from surefoot.training.on_policy.trainer import OnPolicyTrainer

STUDENT_SETTINGS = sf.TrainSettings(episodes=2, reuse=6, latent=16, frames=3, capacity=100)


@pytest.mark.parametrize("algorithm", ["ppo", "dagger"])
def test_resumed_run_equals_uninterrupted_run(teacher, tmp_path, monkeypatch, algorithm):
    options = {"teacher": teacher if algorithm == "dagger" else None, "progress": False}
    settings = STUDENT_SETTINGS if algorithm == "dagger" else sf.TrainSettings(episodes=2)
    expected = sf.train("lunar-lander", tmp_path / "uninterrupted", steps=16, settings=settings, **options)
    run_iteration = OnPolicyTrainer.run_iteration

    def interrupt_second_iteration(self, progress):
        if self.num_iterations == 1:
            signal.raise_signal(signal.SIGINT)
        return run_iteration(self, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="`resume=True` continues it"):
        patch.setattr(OnPolicyTrainer, "run_iteration", interrupt_second_iteration)
        sf.train("lunar-lander", tmp_path / "resumed", steps=16, settings=settings, **options)
    assert sf.load_policy(tmp_path / "resumed").evidence["updates"] < expected.evidence["updates"]
    resumed = sf.train("lunar-lander", tmp_path / "resumed", resume=True, **options)
    assert resumed.graph.model == expected.graph.model


@pytest.mark.parametrize("num_anchors", [0, 12])
def test_exported_frame_stack_matches_training(teacher, tmp_path, monkeypatch, num_anchors):
    """The graph receives every frame, and must give the logits of training's stacks of every fourth."""
    networks = []
    export_policy = OnPolicyTrainer.export_policy

    def record_network(self, evidence):
        networks.append(self.network)
        return export_policy(self, evidence)

    monkeypatch.setattr(OnPolicyTrainer, "export_policy", record_network)
    settings = replace(STUDENT_SETTINGS, relative=num_anchors)
    policy = sf.train("lunar-lander", tmp_path, teacher=teacher, steps=4, settings=settings, progress=False)
    policy.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    frames = np.random.default_rng(0).integers(256, size=(14, 96, 96, 3)).astype(np.float32)
    memory = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    exported_logits = []
    for frame in frames:
        action, logits, memory = session.run(
            ["action", "scores", "next_memory"], {"obs": frame[None], "memory": memory}
        )
        assert action.tolist() == np.eye(4)[logits.argmax(1)].tolist()
        exported_logits.append(logits[0])
    network = networks[-1]
    stack_indices = np.maximum(np.arange(14)[:, None] - [8, 4, 0], 0)
    with torch.no_grad():
        expected = network.controller(network.encode_stacks(torch.tensor(frames), stack_indices))
    np.testing.assert_allclose(exported_logits, expected, atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["action_is_one_hot"]) is True


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("Pendulum-v1", "for Pendulum-v1, use pretrain"),
        ("CartPole-v1 --pixels", "has no images"),
        ("lunar-lander --relative 8", "--relative applies only to pixels"),
        ("lunar-lander --teacher lander-white-a", "a teacher must be a policy that train made from state"),
        ("lunar-lander --teacher teacher --vary gravity=-3", "give the same --vary"),
        ("lunar-lander --teacher teacher --reward x", "reads no reward"),
        ("lunar-lander --resume", "no checkpoint to resume"),
    ],
)
def test_invalid_arguments_give_one_line_error(run_cli, teacher, arguments, message):
    teacher.save("teacher")
    status, _, stderr = run_cli("train", *arguments.split(), "-o", "agent")
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr
