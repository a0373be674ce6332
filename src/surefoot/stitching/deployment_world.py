"""The world in which a stitched policy runs: the encoder's look, with the controller's rules and physics."""

from typing import Any

from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.policies.onnx.split_policy import SplitPolicy
from surefoot.stitching.anchor_collection import collect_anchors
from surefoot.stitching.anchors import Anchors
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasLooks, can_share_env


def infer_deployment_world(encoder: object, controller: object) -> World | None:
    """Return the deployment world of two Surefoot agents from the same environment, and otherwise None."""
    encoder_world = _get_agent_world(encoder)
    controller_world = _get_agent_world(controller)
    if not (encoder_world and controller_world):
        return None
    if isinstance(encoder_world, HasLooks) and can_share_env(controller_world, encoder_world):
        return controller_world.vary(look=encoder_world.look)
    return controller_world if encoder_world.serialize()[0] == controller_world.serialize()[0] else None


def collect_agent_anchors(encoder: Any, controller: Any, method: str, count: int, seed: int) -> Anchors:
    """Return `count` anchors from the controller's own episodes. Both agents must know their worlds."""
    agents = (encoder, controller)
    if not all(map(_get_agent_world, agents)):
        raise SurefootError(
            f"the anchor method {method!r} needs two agents from surefoot train; for others, pass "
            f"{format_argument('anchors', 'pairs.npz')}"
        )
    if any(agent.world.image_shape and not agent.observes_images for agent in agents):
        raise SurefootError(
            "one of these agents observes its world's state, not images; "
            "train a pixel student from it, and stitch the student"
        )
    encoder_world = infer_deployment_world(encoder, controller) or encoder.world
    return collect_anchors(encoder_world, controller.world, method, controller, count, seed)


def _get_agent_world(agent: object) -> World | None:
    return agent.world if isinstance(agent, SplitPolicy) else None
