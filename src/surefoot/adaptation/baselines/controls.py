"""The two experimental controls that any adapter should be compared with."""

from surefoot.adaptation.outcome import Outcome
from surefoot.adaptation.problem import Problem
from surefoot.policies.foundation.reward_regression import project_to_sphere


def skip_adaptation(problem: Problem) -> Outcome:
    """Return the zero-shot policy, without reading the log."""
    return Outcome(problem.prompt)


def adapt_by_regression(problem: Problem) -> Outcome:
    """Regress the latent on the logged transitions alone. Found-adapt's last stage converges to this."""
    return Outcome(problem.policy(project_to_sphere(problem.target_moments.solve())))
