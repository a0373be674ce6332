"""The default cell: record the unadapted policy in the target world, adapt from that log, and evaluate."""

import copy
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from surefoot import api
from surefoot.benchmark.cache_keys import hash_json
from surefoot.benchmark.cell_evaluation import make_cell_record, sample_evaluation_states
from surefoot.benchmark.code_version import check_worker_code
from surefoot.benchmark.config import MethodConfig, Shift
from surefoot.benchmark.log_corruption import corrupt_log
from surefoot.benchmark.name_resolution import load_memoized_model
from surefoot.benchmark.shifts import apply_shift
from surefoot.common import plugins
from surefoot.common.commands import CommandSchedule
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.common.storage import Record
from surefoot.evaluation.rollout import collect_rollout
from surefoot.evaluation.sensor_noise import SensorNoise
from surefoot.policies.base import Policy
from surefoot.policies.foundation.model import Model
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.worlds.base import World
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Reward, resolve_reward


class _LogCache(threading.local):
    """The last log that this thread recorded. Consecutive cells usually differ only in their method."""

    key: str | None = None
    log: Episodes


_log_cache = _LogCache()


@dataclass(frozen=True, kw_only=True)
class AdaptationJob:
    """The picklable inputs of one adaptation cell."""

    model_path: str  # or a bundled model's name
    training_world: str | None  # set if the grid trained the model, as a plugin world is not saved with it
    grid_directory: Path  # holds the grid's modules and MJCF files
    hashes: Record  # "model", "world" (the shift's), and the code fingerprints "adapter" and "world_code"
    method: MethodConfig
    shift: Shift
    task: str
    seed: int
    num_episodes: int
    log_steps: int

    @property
    def cache_key(self) -> str:
        """A hash of what determines the result. Paths and labels are left out."""
        return hash_json(
            {
                "digests": self.hashes,
                "method": self.method.model_dump(exclude={"model", "seeds", "options"}),
                "shift": self.shift,
                "task": self.task,
                "seed": self.seed,
                "episodes": self.num_episodes,
                "log_steps": self.log_steps,
            }
        )

    def run(self) -> Record:
        """Run the cell, and return its record."""
        plugins.add_search_directory(self.grid_directory)
        check_worker_code(self.hashes["world_code"])
        check_worker_code(self.hashes["adapter"])
        model = self._copy_model()
        reward = resolve_reward(self.task, model.world)
        model = model.with_reward_signals(reward)
        target_world = enable_reward_signals(
            apply_shift(model.world, self.shift, self.grid_directory), reward
        )
        if self.method.reference == "specialist":
            policy, evidence = self._train_specialist(model, target_world, reward)
        elif self.method.reference == "random":
            policy, evidence = self._sample_random_policy(model)
        else:
            policy, evidence = self._adapt_policy(model, target_world)
        initial_states = sample_evaluation_states(target_world, self.seed, self.num_episodes)
        num_steps = target_world.episode_steps
        rng = np.random.default_rng([self.seed, 2])
        commands = CommandSchedule.sample(
            reward.commands, rng, self.num_episodes, num_steps, target_world.period
        )
        sensor_noise = SensorNoise.sample(rng, self.num_episodes)
        rollout = collect_rollout(
            target_world, policy, initial_states, num_steps, commands=commands, sensor_noise=sensor_noise
        )
        if rollout.diverged.all():
            raise SurefootError("the physics diverged in every episode; the actions may not be finite")
        record = make_cell_record(rollout.compute_rewards(reward), evidence)
        return record | {"diverged": int(rollout.diverged.sum())}

    def _copy_model(self) -> Model:
        """Return a private copy of the cached model, since an adapter may modify its arrays."""
        cached = load_memoized_model(self.model_path, self.hashes["model"])
        return replace(
            cached,
            world=api.make_world(self.training_world or cached.world),
            encoder=copy.deepcopy(cached.encoder),
            actor=copy.deepcopy(cached.actor),
            stages=copy.deepcopy(cached.stages),
            sample=copy.deepcopy(cached.sample),
            components=copy.deepcopy(cached.components),
        )

    def _record_log(self, model: Model, target_world: World) -> Episodes:
        method = MethodConfig(log=self.method.log)
        key = replace(self, method=method, hashes=self.hashes | {"adapter": None}).cache_key
        if _log_cache.key != key:
            if method.log == "varied":
                _log_cache.log = api.collect(target_world, self.log_steps, model=model, seed=self.seed)
            else:
                _log_cache.log = api.record(
                    target_world, model.prompt(self.task), self.log_steps, seed=self.seed
                )
            _log_cache.key = key
        return copy.deepcopy(_log_cache.log)

    def _adapt_policy(self, model: Model, target_world: World) -> tuple[Policy, Record]:
        log = self._record_log(model, target_world)
        if "log" in self.shift:
            log = corrupt_log(log, model.world, str(self.shift["log"]), np.random.default_rng([self.seed, 1]))
        policy = api.adapt(
            model,
            log,
            self.task,
            method=str(self.method.adapter),
            refine=self.method.refine,
            settings=self.method.settings,
            seed=self.seed,
        )
        return policy, policy.evidence

    def _sample_random_policy(self, model: Model) -> tuple[Policy, Record]:
        """Return a policy with a uniformly random latent for each episode."""
        latents = np.random.default_rng(self.seed).normal(size=(self.num_episodes, model.encoder.output_dim))
        return model.policy(project_to_sphere(latents)), {}

    def _train_specialist(self, model: Model, target_world: World, reward: Reward) -> tuple[Policy, Record]:
        """Return a single-task policy trained from scratch in `target_world`, and its evidence."""
        if reward.commands:
            raise SurefootError(
                f"the specialist needs a task without commands, and this one has {reward.commands}"
            )
        start_time = time.perf_counter()
        from surefoot.training.off_policy.single_task import train_single_task  # imports PyTorch

        trainer = train_single_task(
            target_world, reward, model.compute_sample_rewards(reward), self.method.steps, self.seed
        )
        return trainer.get_policy(), {
            "given": ["the target itself", "the task's reward"],
            "target_steps": trainer.num_transitions,
            "seconds": time.perf_counter() - start_time,
        }
