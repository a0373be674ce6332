import copy
import subprocess
import sys

import numpy as np
import pytest
import torch

import surefoot as sf
from surefoot.nn import (
    Adam,
    Learner,
    descend,
    get_saved_arrays,
    load_saved_arrays,
    precision,
    step_optimizers,
)


def create_learner(seed=0, **options):
    return Learner([3, 5, 2], torch.Generator().manual_seed(seed), **options)


def train_learner(learner, num_updates):
    inputs = torch.linspace(-1, 1, 12).view(4, 3)
    for _ in range(num_updates):
        descend([learner], learner(inputs).square().mean(), rate=0.1, polyak_rate=0.25)


def assert_same_state(actual, expected):
    np.testing.assert_equal(get_saved_arrays(actual), get_saved_arrays(expected))


@pytest.mark.parametrize("max_grad_norm", [None, 0.5])
def test_adam_matches_unfused_reference(max_grad_norm):
    layer = torch.nn.Linear(3, 2)
    reference_layer = copy.deepcopy(layer)
    optimizer = Adam(layer, max_grad_norm)
    reference_optimizer = torch.optim.Adam(reference_layer.parameters(), lr=0.1)
    for step in range(5):
        inputs = torch.linspace(-1, 2, 3) * 3**step
        step_optimizers([optimizer], layer(inputs).square().sum(), 0.1)
        reference_optimizer.zero_grad()
        reference_layer(inputs).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(reference_layer.parameters(), max_grad_norm or np.inf)
        reference_optimizer.step()
    torch.testing.assert_close(layer.state_dict(), reference_layer.state_dict())


def test_adam_does_not_import_pytorch_compiler():
    """The import takes two seconds in every process that trains."""
    script = """
import sys, torch
from surefoot.nn import Adam, step_optimizers
layer = torch.nn.Linear(3, 2)
step_optimizers([Adam(layer, max_grad_norm=1.0)], layer(torch.ones(3)).sum(), 0.1)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_descend_rejects_learner_that_loss_does_not_depend_on():
    learner = create_learner()
    with pytest.raises(ValueError, match="depends on only 0 of the optimizer's 4 parameters"):
        descend([learner, create_learner()], learner(torch.ones(4, 3)).mean(), rate=0.1)


def test_adam_updates_its_buffers_after_module_conversion():
    learner = create_learner()
    expected = create_learner()
    train_learner(learner, 1)
    learner.double().float()  # replaces the buffers, as a move to another device does
    train_learner(learner, 2)
    train_learner(expected, 3)
    assert_same_state(learner, expected)


def test_descend_moves_target_network_by_polyak_rate():
    learner = create_learner()
    initial_weights = get_saved_arrays(learner)["weights"]
    train_learner(learner, 1)
    arrays = get_saved_arrays(learner)
    assert (arrays["weights"] != initial_weights).any()
    np.testing.assert_allclose(
        arrays["average"], 0.75 * initial_weights + 0.25 * arrays["weights"], atol=1e-6
    )


def test_descend_leaves_other_learners_without_gradients():
    actor = create_learner()
    critic = Learner([2, 4, 1], torch.Generator())
    descend([actor], critic(actor(torch.ones(4, 3))[0]).mean(), rate=0.1)
    assert actor.optimizer.num_steps == 1
    assert all(parameter.grad is None for parameter in critic.parameters())


def test_loaded_learner_continues_exactly():
    learner = create_learner(ensemble_size=2, layer_norm=True)
    train_learner(learner, 3)
    loaded = create_learner(seed=1, ensemble_size=2, layer_norm=True)
    load_saved_arrays(loaded, get_saved_arrays(learner))
    train_learner(learner, 2)
    train_learner(loaded, 2)
    assert_same_state(loaded, learner)


def test_user_module_is_saved_under_its_attribute_names():
    module = torch.nn.Module()
    module.encoder = create_learner()
    module.head = torch.nn.Linear(2, 1, bias=False)
    module.encoder.offset = torch.nn.Buffer(torch.zeros(4))  # in no table
    shapes = {key: array.shape for key, array in get_saved_arrays(module).items()}
    num_weights = (3 + 1) * 5 + (5 + 1) * 2
    assert shapes == {
        **{f"encoder.{name}": (num_weights,) for name in ("weights", "average", "adam.mean", "adam.square")},
        "encoder.adam.steps": (1,),
        "encoder.offset": (4,),
        "head.weight": (1, 2),
    }


def test_mismatched_checkpoint_names_the_array():
    arrays = get_saved_arrays(create_learner())
    with pytest.raises(sf.SurefootError, match=r"'adam.mean': it has \(32,\), and they have \(64,\)"):
        load_saved_arrays(create_learner(ensemble_size=2), arrays)
    with pytest.raises(sf.SurefootError, match=r"'extra': it has \(1,\), and they have no such array"):
        load_saved_arrays(create_learner(), arrays | {"extra": np.zeros(1)})


def test_bfloat16_is_used_in_every_layer_but_a_scalar_output(monkeypatch):
    monkeypatch.setattr(precision, "CPU_DTYPE", torch.bfloat16)
    dtypes = []
    for output_dim in (1, 2):
        learner = Learner([3, 5, output_dim], torch.Generator())
        for layer in learner.network.linear_layers:
            layer.register_forward_hook(lambda layer, inputs, outputs: dtypes.append(outputs.dtype))
        assert learner(torch.ones(4, 3)).dtype == torch.float32
    assert dtypes == [torch.bfloat16, torch.float32, torch.bfloat16, torch.bfloat16]


@pytest.mark.parametrize(
    ("capability", "expected"), [((7, 5), torch.float32), ((8, 0), torch.bfloat16), ((12, 0), torch.bfloat16)]
)
def test_bfloat16_is_used_only_where_the_gpu_implements_it(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert precision.get_cuda_compute_dtype.__wrapped__(torch.device("cuda:0")) == expected
