import numpy as np
import pytest
import torch

import surefoot as sf
from surefoot.training.on_policy.dagger import DaggerTrainer
from surefoot.training.on_policy.runner import apply_default_settings


def create_trainer(teacher, **settings):
    settings = apply_default_settings(
        teacher.world, sf.TrainSettings(**settings), uses_pixels=True, has_teacher=True
    )
    torch.manual_seed(0)
    return DaggerTrainer(teacher.world, settings, 0, teacher)


@pytest.mark.parametrize("slips", [0.0, 1.0])
def test_random_actions_occur_in_half_of_the_episodes(teacher, monkeypatch, slips):
    trainer = create_trainer(teacher, episodes=16, reuse=0.01, slips=slips)
    action_zero_logits = np.float32([99, 0, 0, 0])
    monkeypatch.setattr(
        trainer, "_compute_teacher_logits", lambda obs: np.tile(action_zero_logits, (len(obs), 1))
    )
    trainer.run_iteration()
    batch = trainer.dataset[0].batch
    episodes = np.split(batch.actions.numpy(), batch.rollout.lengths.cumsum()[:-1])
    assert sum(actions.any() for actions in episodes) == pytest.approx(8 * slips, abs=4 * slips)


def test_student_approaches_teacher(teacher):
    trainer = create_trainer(teacher, episodes=2, reuse=25)
    divergences = [trainer.run_iteration()["divergence"] for _ in range(3)]
    assert divergences[-1] < 0.9 * divergences[0]
