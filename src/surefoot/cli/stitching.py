"""The command that joins one agent's encoder to another's controller."""

from typing import Annotated

from cyclopts import Parameter

import surefoot as sf
from surefoot import registry
from surefoot.cli.options import ForceOption, JsonOption, OutputOption, SeedOption
from surefoot.cli.printing import print_result

OUTPUT_HELP = "A directory, or an ONNX file if the path ends in .onnx or both agents are ONNX files."


def run_stitch(
    *,
    encoder: str,
    controller: str,
    output: Annotated[OutputOption, Parameter(help=OUTPUT_HELP)],
    anchors: str = "render",
    map: str = "best",
    frames: int | None = None,
    count: int = registry.DEFAULT_ANCHOR_COUNT,
    world: str | None = None,
    seed: SeedOption = 0,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Call `sf.stitch`, and save the policy.

    Args:
        encoder: The agent whose encoder is used: a bundled name, a directory written by train, or
            a.onnx:TENSOR.
        controller: The agent whose controller is used, in the same forms.
        anchors: Paired observations: an .npz file of encoder_obs and controller_obs or, for Surefoot's
            agents, a way to collect them: render, recolour or replay.
        map: The affine map between the latent spaces: naive, saps or ridge. The default selects the one
            whose actions agree most with the controller's own.
        frames: If the latent is a frame stack, the number of frames. They share one map.
        count: The number of anchors to collect.
        world: The environment in which the result will run, if the agents do not determine it.
    """
    from surefoot.cli.output_checks import check_policy_output
    from surefoot.common.paths import check_output_file
    from surefoot.stitching.sources import parse_onnx_source

    has_onnx_sources = parse_onnx_source(encoder) and parse_onnx_source(controller)
    writes_onnx = output.suffix.lower() == ".onnx" or has_onnx_sources
    check_output = check_output_file if writes_onnx else check_policy_output
    check_output(output, force)
    policy = sf.stitch(
        encoder, controller, anchors, map=map, frames=frames, count=count, world=world, seed=seed
    )
    write_policy = policy.export if writes_onnx else policy.save
    write_policy(output, force)
    print_result(policy.evidence, policy, json, [output])
