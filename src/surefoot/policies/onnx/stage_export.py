"""Export of a policy with stages, from one frame of raw readings to joint targets."""

from typing import TYPE_CHECKING

from surefoot.policies.onnx import export
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import OnnxGraph
from surefoot.policies.onnx.guard import FALLBACK_ACTION, FALLBACK_MEMORY
from surefoot.policies.onnx.metadata import build_stage_metadata
from surefoot.policies.stages.bounded_chain import BoundedChain
from surefoot.policies.stages.chain import StageChain
from surefoot.policies.stages.context import ContextStage

if TYPE_CHECKING:
    from surefoot.policies.latent_policy import LatentPolicy


def build_stage_graph(
    policy: "LatentPolicy", chain: StageChain, context_stage: ContextStage | None = None
) -> OnnxGraph:
    """Return the unguarded graph of `policy.step`, whose memory is `context_stage`'s and then `chain`'s."""
    builder = GraphBuilder()
    actor = policy.actor
    conditioning = []
    if not context_stage:
        actor = actor.with_fixed_inputs(actor.input_dim - len(policy.context), policy.context)
    if latents := export.add_command_latents(builder, policy.latent, policy.command_map):
        conditioning.append(chain.latent.to_onnx(builder, latents))
    else:
        actor = actor.with_fixed_inputs(chain.observation.output_dim, chain.latent.step(policy.latent))

    chain_memory = "memory"
    if context_stage:
        _, chain_memory = builder.split_columns("memory", [context_stage.memory_dim, chain.memory_dim])
        sections = context_stage.add_memory_sections(builder, "memory")
        context, evidence = context_stage.to_onnx(builder, "obs", sections)
        conditioning.append(context)

    def add_actor(inputs: str) -> str:
        return builder.add_mlp(actor, builder("Concat", inputs, *conditioning, axis=1))

    bounded_chain = BoundedChain(chain, policy.world)
    builder("Identity", bounded_chain.add_hold_targets(builder, "obs", chain_memory), name=FALLBACK_ACTION)
    targets, next_chain_memory = bounded_chain.to_onnx(builder, "obs", chain_memory, add_actor)
    builder("Identity", targets, name="action")
    next_sections: list[str] = []
    if context_stage:
        next_sections, stale_sections = export.add_next_context_sections(builder, sections, evidence)
        builder("Concat", *stale_sections, chain_memory, axis=1, name=FALLBACK_MEMORY)
    builder("Concat", *next_sections, next_chain_memory, axis=1, name="next_memory")
    graph = export.build_policy_graph(builder, policy.world, policy.command_map, policy.memory_dim)
    return graph.with_metadata(build_stage_metadata(chain, policy.world))
