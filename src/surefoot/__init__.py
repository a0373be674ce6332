"""One robot policy for any task, adapted to changed physics from a short log."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = [
    "AdaptSettings", "AgentSettings", "Anchors", "BeliefSettings", "Episodes", "Evaluation", "FbSettings",
    "Goal", "GoalSettings", "HilpSettings", "LatentPolicy", "Log", "MarginReport", "Model", "OnlinePolicy",
    "Outcome", "Policy", "PpoSettings", "PretrainSettings", "Problem",
    "Reward", "Simulator", "SurefootError", "TrainSettings", "Twin", "WiringReport", "World",
    "adapt", "anchors", "bench", "check_wiring", "collect", "evaluate", "identify", "import_policy", "load",
    "load_policy", "make_world", "measure_margins", "pretrain", "read_log", "recolour", "record", "stitch",
    "train", "video",
]  # fmt: skip

if TYPE_CHECKING:
    from surefoot.api import *
    from surefoot.benchmark.runner import bench
else:
    # The API loads on first use, so that the command line starts without NumPy, MuJoCo or PyTorch.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'surefoot' has no attribute {name!r}")
        module_name = "surefoot.benchmark.runner" if name == "bench" else "surefoot.api"
        return getattr(importlib.import_module(module_name), name)

    def __dir__() -> list[str]:
        return __all__
