"""The HTML report of an adaptation: the twin's report, with the policy before and after."""

from typing import TYPE_CHECKING, Any

from surefoot.common.arguments import format_argument
from surefoot.common.paths import PathLike
from surefoot.identification.twin import Twin
from surefoot.policies.base import Policy
from surefoot.policies.foundation.model import Model
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.tasks import Task, resolve_reward

if TYPE_CHECKING:
    from surefoot.policies.imported.policy import ImportedPolicy


def check_report_supported(world: World) -> None:
    """Raise `SurefootError` unless `world` can have a twin, which a report describes."""
    require_simulator(world, format_argument("report"), "a report describes the fitted simulator")


def write_adaptation_report(
    path: PathLike,
    source: "Model | ImportedPolicy",
    task: Task | None,
    adapted_policy: Any,
    twin: Twin,
    force: bool,
) -> None:
    """Write the report of `adapted_policy`, the result of `adapt` on `source`, with a video in `twin`."""
    from surefoot.identification.report import write_report  # matplotlib is slow to import

    original: Policy
    if isinstance(source, Model):
        assert task is not None
        reward = resolve_reward(task, source.world)
        original = source.prompt(reward)
    else:
        from surefoot.adaptation.repair import resolve_objective  # onnx is slow to import

        reward = resolve_objective(source, task)
        original = source
    policies = {"before": original, "after": adapted_policy}
    write_report(path, twin, force, adapted_policy.evidence, (reward, policies))
