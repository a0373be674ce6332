from surefoot.benchmark.protocol_job import Trial
from surefoot.benchmark.protocols import stitched


def compute_mean_return(map_name):
    rewards, _ = stitched.protocol(Trial("lander-white-a", "lander-red-b", None, "reward", 0, 2), map_name)
    return rewards.sum(axis=0).mean()


def test_unstitched_agent_is_evaluated_in_partner_look():
    training_look_return = compute_mean_return("own")
    assert training_look_return > 200
    assert compute_mean_return("unstitched") < training_look_return - 100
