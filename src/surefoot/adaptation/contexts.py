"""The estimates of the target robot's dynamics context, from which a search starts."""

import numpy as np

from surefoot.adaptation.belief import encode_log
from surefoot.adaptation.problem import Problem


def infer_contexts(problem: Problem) -> np.ndarray:
    """Return those of the twin's and the belief's contexts that exist, and then the nominal one.

    The shape is (num_contexts, context_dim), and the most reliable estimate is first.
    """
    model = problem.model
    contexts = []
    if model.told:
        contexts.append(model.told.context(problem.twin.world.dynamics))
    if "belief" in model.components and (evidence := encode_log(problem).evidence) is not None:
        contexts.append(model.belief.infer_context(evidence))
    return np.vstack([*contexts, model.nominal_context])
