"""A foundation model's actor as a policy, with a fixed context or with one that is inferred online."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from surefoot.common import storage
from surefoot.common.commands import NO_COMMANDS, CommandLike, CommandSpec
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.policies.base import Policy, check_vector, get_format_version
from surefoot.policies.belief_encoder import STALE_FLAG, BeliefEncoder
from surefoot.policies.command_map import CommandMap
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.policies.goal_planner import GoalPlanner
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.stages.bounded_chain import BoundedChain
from surefoot.policies.stages.chain import StageChain
from surefoot.policies.stages.context import ContextStage
from surefoot.worlds.base import World
from surefoot.worlds.factory import deserialize_world
from surefoot.worlds.safe_action import compute_safe_action, find_valid_rows


@dataclass(frozen=True, eq=False)
class LatentPolicy(Policy):
    """A foundation model's actor, conditioned on a task latent and a dynamics context.

    Attributes:
        world: The world that the actor was trained in.
        actor: Maps (observation, latent, context) to pre-tanh actions or, for discrete actions, to each
            action's value. That value may be a vector, whose dot product with the latent is the Q-value.
        latent: The task latent, (latent_dim,) or (num_envs, latent_dim).
        context: The dynamics context, (context_dim,) or (num_envs, context_dim).
        task: The reward expression that it was prompted with, or None for a Python function.
        evidence: How it was obtained (method, fit, findings, notes), as JSON-serializable values.
        goal_planner: For a goal-conditioned model, recomputes the actor's latent at every step.
        command_map: For a task with commands, gives the offset that is added to `latent`, or to the
            planner's goal, at every step.
        stages: For a policy for hardware, the stages around the actor, which then reads (observation stage
            output, setpoints, context). The policy is stateful, and its actions are joint targets.
    """

    world: World
    actor: NumpyMLP = field(repr=False)
    latent: np.ndarray = field(repr=False)
    context: np.ndarray = field(repr=False)
    task: str | None = None
    evidence: storage.Record = field(default_factory=dict, repr=False)
    goal_planner: GoalPlanner | None = field(default=None, repr=False)
    command_map: CommandMap | None = field(default=None, repr=False)
    stages: StageChain | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "latent", check_vector("latent", self.latent))
        object.__setattr__(self, "context", check_vector("context", self.context))
        expected_dim = self.actor.input_dim - self._obs_dim
        if self.stages:
            self.stages.check_compatible(self.world, self.actor, self.latent.shape[-1])
            expected_dim = self.actor.input_dim - self.stages.actor_input_dim + self.latent.shape[-1]
        if self.latent.shape[-1] + self.context.shape[-1] != expected_dim:
            raise SurefootError(
                f"the latent has {self.latent.shape[-1]} values and the context {self.context.shape[-1]}, "
                f"but the actor expects {expected_dim} in total"
            )

    @property
    def _obs_dim(self) -> int:
        return len(self.world.observation)

    @property
    def commands(self) -> CommandSpec:
        return self.command_map.spec if self.command_map else NO_COMMANDS

    @property
    def observation_noise(self) -> np.ndarray | None:
        return self.stages.observation.spec.noise if self.stages else None

    @property
    def memory_dim(self) -> int:
        """The number of columns of the memory, which is 0 for a stateless policy."""
        return self.stages.memory_dim if self.stages else 0

    @functools.cached_property
    def _bounded_chain(self) -> BoundedChain:
        assert self.stages
        return BoundedChain(self.stages, self.world)

    @functools.cached_property
    def _constant_setpoints(self) -> np.ndarray:
        assert self.stages
        return self.stages.latent.step(self.latent)

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        valid_obs, commands, is_valid = self._sanitize_inputs(obs, command)
        if not self.stages:
            actions = self._compute_actions(valid_obs, commands, self.context)
            if not is_valid.all():
                actions[~is_valid] = compute_safe_action(self.world)
            return actions, memory
        memory = self._prepare_memory(memory, reset, len(valid_obs), self.memory_dim)
        targets, next_memory = self._step_chain(valid_obs, commands, self.context, memory)
        is_valid &= find_valid_rows(next_memory)
        if not is_valid.all():
            targets[~is_valid] = self._bounded_chain.compute_hold_targets(np.asarray(obs), memory)[~is_valid]
            next_memory[~is_valid] = memory[~is_valid]
        return targets, next_memory

    def compute_setpoints(self, commands: np.ndarray) -> np.ndarray:
        """Return the scaled setpoints (num_envs, num_signals) of `commands`, for a policy with stages."""
        assert self.stages
        if self.command_map:
            return self.stages.latent.step(self.compute_command_latents(commands))
        return np.broadcast_to(self._constant_setpoints, (len(commands), self.stages.latent.output_dim))

    def _step_chain(
        self, obs: np.ndarray, commands: np.ndarray, context: np.ndarray, chain_memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the joint targets (num_envs, action_dim) and the next memory of `stages`."""
        conditioning = [
            self.compute_setpoints(commands),
            np.broadcast_to(context, (len(obs), context.shape[-1])),
        ]
        return self._bounded_chain.step(
            obs, chain_memory, lambda inputs: self.actor(np.hstack([inputs, *conditioning]))
        )

    def _sanitize_inputs(
        self, obs: np.ndarray, command: CommandLike | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the observations and the commands with invalid rows zeroed, and the valid rows' mask."""
        obs = np.asarray(obs)
        if obs.ndim != 2 or obs.shape[1] != self._obs_dim:
            raise SurefootError(
                f"observations of {self.world.name} must have the shape (num_envs, {self._obs_dim}), "
                f"not {obs.shape}"
            )
        commands = self.commands.to_batch(command, len(obs))
        is_valid = find_valid_rows(obs)
        if self.command_map:
            is_valid &= find_valid_rows(commands)
        if is_valid.all():
            return obs, commands, is_valid
        return np.where(is_valid[:, None], obs, 0), np.where(is_valid[:, None], commands, 0), is_valid

    def compute_command_latents(self, commands: np.ndarray) -> np.ndarray:
        """Return the latents (num_envs, latent_dim) of `commands`, or `latent` if there are no commands."""
        return (
            project_to_sphere(self.latent + self.command_map(commands)) if self.command_map else self.latent
        )

    def _compute_actions(self, obs: np.ndarray, commands: np.ndarray, context: np.ndarray) -> np.ndarray:
        if self.goal_planner:
            goal_offsets = self.command_map(commands) if self.command_map else 0.0
            latents = self.goal_planner(obs, self.latent, goal_offsets)
        else:
            latents = self.compute_command_latents(commands)
        latent_start = obs.shape[1]
        context_start = latent_start + self.latent.shape[-1]
        inputs = np.empty((len(obs), self.actor.input_dim), dtype=np.float32)
        inputs[:, :latent_start] = obs
        inputs[:, latent_start:context_start] = latents
        inputs[:, context_start:] = context
        outputs = self.actor(inputs)
        if self.world.is_discrete:
            return self.world.project_actions(self.compute_action_values(outputs, latents))
        return self.world.denormalize_actions(np.tanh(outputs))

    def compute_action_values(
        self, actor_outputs: np.ndarray, latents: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the Q-values (num_envs, num_actions) of the discrete actions, by default for `latent`."""
        latents = self.latent if latents is None else latents
        values = actor_outputs.reshape(len(actor_outputs), len(self.world.actions), -1)
        return values[..., 0] if values.shape[-1] == 1 else np.vecdot(values, latents[..., None, :])

    def with_online_belief(self, belief: BeliefEncoder, initial_evidence: np.ndarray) -> "OnlinePolicy":
        """Return this policy with its context inferred by `belief`, from `initial_evidence` onwards."""
        if self.goal_planner:
            raise SurefootError(
                "a goal-conditioned policy cannot also infer its context online; adapt it from a log"
            )
        initial_evidence = check_vector("belief's evidence", initial_evidence, len(belief.empty_evidence))
        return OnlinePolicy(
            world=self.world,
            actor=self.actor,
            latent=self.latent,
            context=belief.infer_context(initial_evidence),
            task=self.task,
            evidence=self.evidence,
            command_map=self.command_map,
            stages=self.stages,
            belief=belief,
            initial_evidence=initial_evidence,
        )

    def __str__(self) -> str:
        title = self._format_title()
        if "fit" in self.evidence:
            title += f" (the features explain {max(0, self.evidence['fit']):.0%} of this reward)"
        return self._format_summary(title, self.evidence)

    def _format_title(self) -> str:
        title = f"{self.world.name} policy for {self.task or 'a Python function'}"
        return f"{title}, with the commands {self.commands}" if self.commands else title

    def save(self, path: PathLike, force: bool = False) -> None:
        """Save the policy and its world, for `load_policy`.

        Args:
            path: The output directory.
            force: Whether to overwrite a policy that is saved there.
        """
        world_record, world_arrays = self.world.serialize()
        record: storage.Record = {"task": self.task, "evidence": self.evidence, "world": world_record}
        if self.commands:
            record["commands"] = self.commands.to_json()
        arrays = self._to_arrays() | storage.add_prefix("world", world_arrays)
        format_version = max(get_format_version(self), storage.get_required_format_version(arrays))
        storage.save_artifact(path, "policy", record, arrays, force, format_version)

    def _to_arrays(self) -> storage.Arrays:
        return {
            "latent": self.latent,
            "context": self.context,
            **storage.add_prefix("actor", self.actor.to_arrays()),
            **storage.add_prefix("aim", self.goal_planner.to_arrays() if self.goal_planner else {}),
            **storage.add_prefix("command_map", self.command_map.mlp.to_arrays() if self.command_map else {}),
            **storage.add_prefix("stages", self.stages.to_arrays() if self.stages else {}),
        }

    @staticmethod
    def load(path: PathLike) -> "LatentPolicy":
        """Load the `LatentPolicy` or `OnlinePolicy` that is saved in the directory `path`."""
        with storage.open_artifact(path, "policy") as (record, arrays):
            planner_arrays = storage.select_by_prefix("aim", arrays)
            stage_arrays = storage.select_by_prefix("stages", arrays)
            command_map = None
            if "commands" in record or storage.select_by_prefix("command_map", arrays):
                command_mlp = NumpyMLP.from_arrays(storage.select_by_prefix("command_map", arrays))
                command_map = CommandMap(CommandSpec(record["commands"]), command_mlp)
            policy = LatentPolicy(
                world=deserialize_world(record["world"], storage.select_by_prefix("world", arrays)),
                actor=NumpyMLP.from_arrays(storage.select_by_prefix("actor", arrays)),
                latent=arrays["latent"],
                context=arrays.get("context", np.zeros(0, np.float32)),
                task=record["task"],
                evidence=record["evidence"],
                goal_planner=GoalPlanner.from_arrays(planner_arrays) if planner_arrays else None,
                command_map=command_map,
                stages=StageChain.from_arrays(stage_arrays) if stage_arrays else None,
            )
            if belief_arrays := storage.select_by_prefix("belief", arrays):
                return policy.with_online_belief(BeliefEncoder.from_arrays(belief_arrays), arrays["known"])
            return policy

    def check_exportable(self) -> None:
        """Raise `SurefootError` unless the latent and the context are unbatched and the actor is finite."""
        check_vector("latent", self.latent, self.latent.shape[-1], batched=False)
        check_vector("context", self.context, self.context.shape[-1], batched=False)
        if self.stages:
            check_vector("setpoint gains", self.stages.latent.gains, batched=False)
            check_vector("setpoint offsets", self.stages.latent.offsets, batched=False)
        for name, weights in self.actor.to_arrays().items():
            check_vector(f"actor's {name}", weights)

    def export(self, path: PathLike, force: bool = False) -> None:
        """Write an ONNX graph from `obs` to `action`, with the latent, the context and all scaling inside.

        A policy with commands also has the input `command`, and one with stages has the input `memory` and
        the output `next_memory`.

        Args:
            path: The output `.onnx` file.
            force: Whether to overwrite an existing file.
        """
        from surefoot.policies.onnx import export as onnx_export  # onnx is slow to import
        from surefoot.policies.onnx.stage_export import build_stage_graph

        self.check_exportable()
        if self.stages:
            graph = build_stage_graph(self, self.stages)
        elif self.goal_planner:
            actor = self.actor.with_fixed_inputs(self._obs_dim + len(self.latent), self.context)
            graph = onnx_export.build_goal_planner_graph(
                actor, self.world, self.goal_planner, self.latent, self.command_map
            )
        else:
            actor = self._fold_latent_into_actor()
            actor = actor.with_fixed_inputs(actor.input_dim - len(self.context), self.context)
            graph = onnx_export.build_fixed_context_graph(actor, self.world, self.latent, self.command_map)
        onnx_export.write_guarded_graph(path, graph, self.world, self.task, force)

    def _fold_latent_into_actor(self) -> NumpyMLP:
        """Return an MLP from (observation, context) to one pre-tanh output or Q-value for each action.

        With commands, the latent is not constant, so the result is the unchanged actor.
        """
        if self.command_map:
            return self.actor
        actor = self.actor.with_fixed_inputs(self._obs_dim, self.latent)
        action_dim = len(self.world.actions)
        if actor.output_dim == action_dim:
            return actor
        dot_with_latent = np.kron(np.eye(action_dim), self.latent[:, None])
        return actor.with_output_transform(np.zeros(actor.output_dim), dot_with_latent)


@dataclass(frozen=True, eq=False, kw_only=True)
class OnlinePolicy(LatentPolicy):
    """A `LatentPolicy` that infers its context at every step, so it tracks dynamics that change mid-episode.

    Its memory is an array (num_envs, memory_dim) that is zero at the start of an episode. It is the memory
    of a `ContextStage`, followed by that of `stages`.

    Attributes:
        belief: The encoder from transitions to a context.
        initial_evidence: The evidence at episode start, (evidence_dim,) or (num_envs, evidence_dim).
    """

    belief: BeliefEncoder = field(repr=False)
    initial_evidence: np.ndarray = field(repr=False)

    @functools.cached_property
    def _context_stage(self) -> ContextStage:
        return ContextStage(self.belief, self.initial_evidence, self._obs_dim, len(self.world.actions))

    @property
    def memory_dim(self) -> int:
        return self._context_stage.memory_dim + super().memory_dim

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        valid_obs, commands, is_valid = self._sanitize_inputs(obs, command)
        memory = self._prepare_memory(memory, reset, len(valid_obs), self.memory_dim)
        last_obs, _, last_action, evidence, flag = self._context_stage.split_memory(memory)
        chain_memory = memory[:, self._context_stage.memory_dim :]
        context, next_evidence = self._context_stage.step(valid_obs, memory)
        if self.stages:
            actions, next_chain_memory = self._step_chain(valid_obs, commands, context, chain_memory)
        else:
            actions = self._compute_actions(valid_obs, commands, context)
            next_chain_memory = chain_memory
        next_memory = np.hstack(
            [valid_obs, last_action, actions, next_evidence, np.ones_like(flag), next_chain_memory],
            dtype=np.float32,
        )
        is_valid &= find_valid_rows(next_memory)
        if not is_valid.all():
            if self.stages:
                fallback_actions = self._bounded_chain.compute_hold_targets(np.asarray(obs), chain_memory)
            else:
                has_last_action = (flag > 0) & find_valid_rows(last_action)[:, None]
                fallback_actions = np.where(has_last_action, last_action, compute_safe_action(self.world))
            stale_flag = STALE_FLAG * np.sign(flag)
            stale_memory = np.hstack([last_obs, last_action, last_action, evidence, stale_flag, chain_memory])
            actions[~is_valid] = fallback_actions[~is_valid]
            next_memory[~is_valid] = stale_memory[~is_valid]
        return actions, next_memory

    def believed(self, memory: np.ndarray) -> np.ndarray:
        """Return the inferred dynamics context that a step acted on.

        Args:
            memory: The memory (num_envs, memory_dim) that the step returned.

        Returns:
            The context, (num_envs, context_dim).
        """
        *_, evidence, _ = self._context_stage.split_memory(memory)
        return self._context_stage.infer_context(evidence)

    def _format_title(self) -> str:
        return f"{super()._format_title()}, with online context inference"

    def _to_arrays(self) -> storage.Arrays:
        belief_arrays = storage.add_prefix("belief", self.belief.to_arrays())
        return super()._to_arrays() | belief_arrays | {"known": self.initial_evidence}

    def check_exportable(self) -> None:
        super().check_exportable()
        evidence_dim = len(self.belief.empty_evidence)
        check_vector("belief's evidence", self.initial_evidence, evidence_dim, batched=False)

    def export(self, path: PathLike, force: bool = False) -> None:
        """Write an ONNX graph with the inputs `obs`, `command` if there are commands, and `memory`.

        Its outputs are `action` and `next_memory`.

        Args:
            path: The output `.onnx` file.
            force: Whether to overwrite an existing file.
        """
        from surefoot.policies.onnx import export as onnx_export  # onnx is slow to import
        from surefoot.policies.onnx.stage_export import build_stage_graph

        self.check_exportable()
        if self.stages:
            graph = build_stage_graph(self, self.stages, self._context_stage)
        else:
            graph = onnx_export.build_online_belief_graph(
                self._fold_latent_into_actor(), self.world, self._context_stage, self.latent, self.command_map
            )
        onnx_export.write_guarded_graph(path, graph, self.world, self.task, force)
