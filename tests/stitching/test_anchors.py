import numpy as np
import pytest

import surefoot as sf


@pytest.mark.parametrize(
    ("corrupt_anchors", "expected_message"),
    [
        (lambda x, y: (x, y[1:]), "not paired: encoder_obs has 400 rows, and controller_obs has 399"),
        (
            lambda x, y: (x, np.random.default_rng(0).permutation(y)),
            "not paired, or the two encoders share no information",
        ),
        (lambda x, y: (x[1:], y[:-1]), r"row i of encoder_obs matches row i\+1 of controller_obs"),
        (lambda x, y: (x[:, :5], y), r"the encoder cannot be traced on anchors of shape \(5,\)"),
        (lambda x, y: (x, np.where(np.arange(400)[:, None] == 7, np.nan, y)), "row 7 of controller_obs"),
        (lambda x, y: (0 * x, y), "the encoder outputs the same latent for every anchor"),
        (lambda x, y: (x[:2], y[:2]), "between 5 and"),
        (lambda x, y: {"obs": x}, "need the keys encoder_obs and controller_obs, and these have: obs"),
        (lambda x, y: "render", "needs two agents from surefoot train; for others, pass `anchors="),
    ],
)
def test_invalid_anchors_are_rejected(agent_pair, corrupt_anchors, expected_message):
    with pytest.raises(sf.SurefootError, match=expected_message):
        sf.stitch(agent_pair.source, agent_pair.target, corrupt_anchors(*agent_pair.anchors))
