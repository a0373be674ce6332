import numpy as np

import surefoot as sf
from surefoot.evaluation.onboard_log import record_onboard_log
from surefoot.logs.preprocessing import bind_logs


def test_onboard_log_omits_the_base_and_lets_it_be_estimated():
    model = sf.load("go2")
    policy = model.prompt("near(speed_x, 0.6, 0.6)")
    log = record_onboard_log(model.world, policy, 100, seed=0)
    assert {name.rpartition(".")[2] for name in log.channels if not name.startswith("imu.")} == {
        "pos",
        "vel",
        "ctrl",
    }
    true_heights = sf.record(model.world, policy, 100, seed=0).states[25:90, 2]
    np.testing.assert_allclose(bind_logs(log, model.world, True).states[25:90, 2], true_heights, atol=0.03)
