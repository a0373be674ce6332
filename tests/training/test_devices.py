"""PyTorch's meta device computes nothing, but like a GPU it rejects a tensor that was left on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import surefoot as sf
from surefoot import registry
from surefoot.training.modules.cuda_graph import NUM_WARMUP_CALLS
from surefoot.training.off_policy.critic_losses import TransitionBatch
from surefoot.training.pretraining import goal_fb
from surefoot.training.pretraining.trainer import Pretrainer

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("method", "is_discrete", "num_latents"),
    [
        *((method, False, 0) for method in ("belief-hilp", "lap", "fb")),
        *((method, True, 0) for method in ("lap", "fb", "goal-fb")),
        ("fb", True, 8),
    ],
)
def test_update_stays_on_its_device_without_synchronizing(
    arm, tiny_settings, method, is_discrete, num_latents, monkeypatch
):
    monkeypatch.setattr("surefoot.training.pretraining.fb.WARMUP_UPDATES", 1)
    settings = replace(tiny_settings, fb=sf.FbSettings(latents=num_latents))
    world = sf.make_world("doors") if is_discrete else arm
    optimizer_tensors = []

    def record_step(params, grads, exp_avgs, exp_avg_sqs, state_steps, lr, **options):
        optimizer_tensors.extend([lr, *params, *grads, *exp_avgs, *exp_avg_sqs, *state_steps])

    trainer = Pretrainer(world, registry.resolve_pretraining_method(method), settings, seed=0)
    rng = np.random.default_rng(0)
    trainer.fill_replay_buffer(None)
    trainer._prepare_iteration(rng)
    batch = TransitionBatch(*(field.to("meta") for field in next(trainer._iterate_batches(rng))))
    monkeypatch.setattr("surefoot.nn.optimizer.adam", record_step)
    trainer.move_to_device(torch.device("meta"))
    if method != "fb":  # FB copies its latents back to the CPU
        assert all(field.is_meta for field in next(trainer._iterate_batches(rng)))
    for update_index in range(2):
        metrics = trainer.agent.update(batch, update_index, torch.Generator())
        assert all(value.is_meta for value in metrics.values())
    assert optimizer_tensors and all(tensor.is_meta for tensor in optimizer_tensors)


def test_goal_loss_with_fixed_shapes_equals_that_of_unique_goals(tiny_settings, monkeypatch):
    world = sf.make_world("doors")
    expected = compute_weight_changes(world, "goal-fb", replace(tiny_settings, updates=4), "cpu")
    monkeypatch.setattr(goal_fb, "select_unique_goals", goal_fb.select_masked_goals)
    actual = compute_weight_changes(world, "goal-fb", replace(tiny_settings, updates=4), "cpu")
    assert (actual[0] - expected[0]).norm() < 0.05 * expected[0].norm()


def compute_weight_changes(world, method, settings, device):
    """Return the change in the actor's and the critics' weights and target weights over one iteration."""
    trainer = Pretrainer(world, registry.resolve_pretraining_method(method), settings, seed=0)

    def get_weights():
        learners = (trainer.agent.policy_learner, trainer.agent.critics)
        networks = [network for learner in learners for network in (learner.network, learner.target_network)]
        return [
            torch.nn.utils.parameters_to_vector(network.parameters()).detach().cpu() for network in networks
        ]

    trainer.fill_replay_buffer(None)
    initial_weights = get_weights()
    trainer.move_to_device(torch.device(device))
    trainer.run_iteration()
    assert trainer.agent.critics.optimizer.num_steps == settings.updates
    return [final - initial for final, initial in zip(get_weights(), initial_weights, strict=True)]


@requires_gpu
@pytest.mark.parametrize(
    ("method", "world_name"),
    [
        *((method, None) for method in ("belief-hilp", "lap", "fb", "belief-fb", "rotation-fb")),
        ("goal-hilp", "point-maze"),
        ("belief-fb", "doors"),
        ("goal-fb", "doors"),
    ],
)
def test_gpu_updates_match_cpu_updates(arm, small_settings, method, world_name):
    settings = replace(
        small_settings,
        features=replace(small_settings.features, updates=20),
        belief=replace(small_settings.belief, updates=2, window=20),
        updates=8 * NUM_WARMUP_CALLS,  # so that most are graph replays
    )
    world = sf.make_world(world_name) if world_name else arm
    cpu_changes = compute_weight_changes(world, method, settings, "cpu")
    gpu_changes = compute_weight_changes(world, method, settings, "cuda")
    for expected, actual in zip(cpu_changes, gpu_changes, strict=True):
        assert (actual - expected).norm() < 0.3 * expected.norm()


@requires_gpu
def test_gpu_run_learns_and_resumes_on_cpu(arm, small_settings, tmp_path):
    options = {"method": "hilp", "settings": small_settings, "device": "cuda", "progress": False}
    assert "--device cuda" in sf.pretrain(arm, tmp_path, steps=1900, **options).training["command"]
    model = sf.pretrain(arm, tmp_path, steps=2000, resume=True, progress=False)
    scores = sf.evaluate(arm, "hand.z", up=model.prompt("hand.z"), down=model.prompt("-hand.z"), episodes=4)
    assert scores["up"].mean > scores["down"].mean + 300


@pytest.mark.parametrize(
    ("device", "message"), [("gpu", "choose cpu, cuda"), ("CUDA:99", "cannot use cuda:99")]
)
def test_unavailable_device_is_rejected(run_cli, device, message):
    status, _, stderr = run_cli("pretrain", "walker", "--device", device, "-o", "model")
    assert status == 2
    assert message in stderr
