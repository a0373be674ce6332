"""The SAPS paper's evaluation: the partner's encoder with the model's controller, in the partner's look."""

import numpy as np

from surefoot import api
from surefoot.benchmark.cell_evaluation import sample_evaluation_states
from surefoot.benchmark.protocol_job import Trial
from surefoot.common.errors import SurefootError
from surefoot.common.storage import Record
from surefoot.evaluation.rollout import collect_rollout
from surefoot.worlds.capabilities import HasLooks
from surefoot.worlds.tasks import resolve_reward


def protocol(trial: Trial, map: str = "best") -> tuple[np.ndarray, Record]:
    """Evaluate a stitched policy, or the controller's agent alone.

    Args:
        trial: The cell's controller (`model`), encoder (`partner`), task, seed and number of episodes.
        map: A map that `stitch` accepts. "own" runs the model alone in its training look, and "unstitched"
            runs it alone in the partner's look.

    Returns:
        The rewards (steps, episodes), and the evidence.
    """
    encoder = api.load_policy(trial.partner or trial.model)
    controller = api.load_policy(trial.model)
    if not (isinstance(encoder.world, HasLooks) and isinstance(controller.world, HasLooks)):
        raise SurefootError("this protocol needs two agents that were trained from pixels in one game")
    world = controller.world if map == "own" else controller.world.vary(look=encoder.world.look)
    policy = controller
    evidence: Record = {}
    if map not in ("own", "unstitched"):
        anchors = api.anchors(world, controller.world, driver=controller, seed=trial.seed)
        policy = api.stitch(encoder, controller, anchors, map=map)
        evidence = {"seconds": policy.evidence["seconds"]}
        if map != "naive":
            evidence |= {"given": ["anchors"], "target_steps": len(anchors)}
    initial_states = sample_evaluation_states(world, trial.seed, trial.episodes)
    rollout = collect_rollout(world, policy, initial_states, world.episode_steps)
    return rollout.compute_rewards(resolve_reward(trial.task, world)), evidence
