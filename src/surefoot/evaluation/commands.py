"""The run-time commands of an evaluation, which the task and all of its policies share."""

from collections.abc import Iterable

from surefoot.common.commands import CommandSpec
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.expression import find_names
from surefoot.evaluation.rollout import require_policy
from surefoot.policies.base import Policy
from surefoot.worlds.base import World
from surefoot.worlds.tasks import Reward, Task, resolve_reward


def resolve_evaluation_reward(task: Task, world: World, policies: Iterable[Policy]) -> Reward:
    """Return `task` as a reward whose commands include those of `policies`.

    A command's range is the one that `task` declares, else the first policy's, else the world's.
    """
    policy_commands: dict[str, tuple[float, float]] = {}
    for policy in policies:
        for name, bounds in require_policy(policy).commands.items():
            policy_commands.setdefault(name, bounds)
    reward = resolve_reward(task, world, CommandSpec(policy_commands))
    if reward.commands and reward.text:
        used_names = find_names(reward.text, world.tasks).union(policy_commands)
        if unused_names := [name for name in reward.commands if name not in used_names]:
            raise SurefootError(
                f"neither the reward ({reward}) nor a policy uses the command {unused_names[0]}; "
                f"the policies' commands are: {format_names(policy_commands)}"
            )
    return reward
