from surefoot.benchmark.protocol_job import Trial
from surefoot.benchmark.protocols import midway


def compute_mean_return(context, gravity):
    rewards, _ = midway.protocol(Trial("walker", None, None, "walk", 0, 2), context, gravity=gravity)
    return rewards.sum(axis=0).mean()


def test_true_context_recovers_return_after_gravity_change():
    assert 480 < compute_mean_return("nominal", gravity=9.81) <= 500
    assert compute_mean_return("nominal", gravity=20.0) < 400 < compute_mean_return("told", gravity=20.0)
