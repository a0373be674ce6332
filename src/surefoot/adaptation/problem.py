"""The input of an adapter."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from surefoot.adaptation.target_logs import TargetLogs
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.settings import AdaptSettings
from surefoot.identification.pipeline import fit_twin
from surefoot.identification.twin import Twin
from surefoot.policies.base import check_vector
from surefoot.policies.foundation.model import Model
from surefoot.policies.foundation.reward_regression import RegressionMoments
from surefoot.policies.foundation.transitions import EmbeddedTransitions, Transitions
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.worlds.tasks import Reward


@dataclass(frozen=True)
class Problem:
    """The input of an adapter. Derived values, such as `twin`, are computed on first access.

    Args:
        model: The pretrained model.
        reward: The task's reward function.
        prompt: The zero-shot policy for `reward`, before adaptation.
        target_logs: The logs of the target robot. Read them with `log`.
        settings: The adapters' hyperparameters.
        seed: The seed for the adapter's random numbers.
        fitted_twin: An earlier result of `identify` to use as `twin`, or None to fit one on demand.
    """

    model: Model
    reward: Reward
    prompt: LatentPolicy
    target_logs: TargetLogs
    settings: AdaptSettings = field(default_factory=AdaptSettings)
    seed: int = 0
    fitted_twin: Twin | None = None

    def log(self, native_rate: bool) -> Episodes:
        """Return the target robot's logs as episodes of the model's world.

        Args:
            native_rate: True for the logs' own sample period, and False for the control period.
        """
        return self.target_logs.read_episodes(native_rate)

    def policy(self, latent: np.ndarray | None = None, context: np.ndarray | None = None) -> LatentPolicy:
        """Return `prompt` with another latent or context.

        For a task with run-time commands, a change of the latent applies to every command.

        Args:
            latent: The task latent, (latent_dim,) or (num_envs, latent_dim). None keeps the prompt's.
            context: The dynamics context, (context_dim,) or (num_envs, context_dim). None keeps the prompt's.
        """
        prompt = self.prompt
        latent = prompt.latent if latent is None else check_vector("latent", latent, len(prompt.latent))
        context = prompt.context if context is None else check_vector("context", context, len(prompt.context))
        return replace(prompt, latent=latent, context=context)

    def check_no_commands(self) -> None:
        """Raise `SurefootError` if the task has run-time commands, for an adapter that needs one reward."""
        if self.reward.commands:
            raise SurefootError(
                "this adapter needs a task without commands, and this one has "
                f"{format_names(self.reward.commands)}; use search, belief or online"
            )

    @functools.cached_property
    def twin(self) -> Twin:
        """The simulator fitted to the logs by system identification."""
        if self.fitted_twin:
            return self.fitted_twin.bind_to_world(self.model.world)
        return fit_twin(self.model.world, self.target_logs.raw_logs, seed=self.seed)

    @property
    def identification_steps(self) -> int:
        """The control steps that were simulated to fit `twin`, or 0 if nothing has accessed it."""
        return self.twin.simulator_steps if "twin" in vars(self) else 0

    @functools.cached_property
    def target_transitions(self) -> EmbeddedTransitions:
        """The logs' transitions, embedded by the model's encoder."""
        return self.model.embed_transitions(Transitions.from_episodes(self.log(False)))

    @functools.cached_property
    def source_moments(self) -> RegressionMoments:
        """The reward regression's statistics over the model's sample of simulated transitions."""
        return self._compute_moments(self.model.embedded_sample)

    @functools.cached_property
    def target_moments(self) -> RegressionMoments:
        """The reward regression's statistics over the logs' transitions."""
        return self._compute_moments(self.target_transitions)

    @functools.cached_property
    def _source_rewards(self) -> np.ndarray:
        self.check_no_commands()
        return self.model.compute_regression_targets(self.reward, self.model.embedded_sample)

    def _compute_moments(self, transitions: EmbeddedTransitions) -> RegressionMoments:
        # Both domains use the source's offset and scale, so that their moments can be added.
        scale = np.ptp(self._source_rewards)
        offset = self.model.task_inference.compute_reward_offset(self._source_rewards) / scale
        rewards = self.model.compute_regression_targets(self.reward, transitions)
        return RegressionMoments.from_samples(transitions.features, rewards / scale, offset)
