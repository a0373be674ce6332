"""Stitches two agents into a policy: collects anchors, splits both networks, fits a map, and binds it."""

import time
from dataclasses import replace
from typing import Any

from surefoot.policies.onnx.split_policy import SplitPolicy
from surefoot.stitching.anchor_collection import parse_anchor_method
from surefoot.stitching.anchors import Anchors
from surefoot.stitching.deployment_world import collect_agent_anchors, infer_deployment_world
from surefoot.stitching.map_selection import stitch_sources
from surefoot.stitching.sources import load_stitch_source
from surefoot.worlds.base import World
from surefoot.worlds.policy_interface import override_observation


def stitch_agents(
    encoder: Any,
    controller: Any,
    anchors: Any,
    *,
    map_name: str,
    num_frames: int | None,
    anchor_count: int,
    world: World | None,
    seed: int,
    encoder_normalization: Any,
    controller_normalization: Any,
) -> SplitPolicy:
    """Return the stitched policy. The arguments are those of `stitch`, with saved policies already loaded."""
    deployment_world = infer_deployment_world(encoder, controller)
    if method := parse_anchor_method(anchors):
        anchors = collect_agent_anchors(encoder, controller, method, anchor_count, seed)
    start_time = time.perf_counter()
    anchors = Anchors.from_source(anchors)
    known_world = world or deployment_world
    networks, evidence = stitch_sources(
        load_stitch_source(encoder, anchors.encoder_obs, "encoder", encoder_normalization),
        load_stitch_source(controller, anchors.controller_obs, "controller", controller_normalization),
        anchors,
        map_name.lower(),
        num_frames,
        is_discrete=known_world is not None and known_world.is_discrete,
    )
    evidence |= {"method": "stitch", "seconds": time.perf_counter() - start_time}
    task = controller.task if isinstance(controller, SplitPolicy) else None
    policy = networks.to_policy(deployment_world, task, evidence)
    if world is None:
        return policy
    bound = policy.bind_to_world(world)
    return replace(bound, world=override_observation(world, bound.get_interface().observation))
