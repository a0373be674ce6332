import dataclasses
import json
import math
import re

import pydantic
import pytest

from surefoot.common.errors import SurefootError
from surefoot.common.settings import (
    AdaptSettings,
    AgentSettings,
    HilpSettings,
    PretrainSettings,
    TrainSettings,
)


@pytest.mark.parametrize(
    ("settings_class", "values", "expected_message"),
    [
        (AgentSettings, {"batch": 0}, "`AgentSettings.batch` = 0: input should be greater than 0"),
        (AgentSettings, {"batch": 1.5}, "valid integer"),
        (AgentSettings, {"actor": (64, -1)}, "greater than 0"),
        (AgentSettings, {"rate": math.inf}, "finite number"),
        (AgentSettings, {"noise": math.nan}, "finite number"),
        (HilpSettings, {"expectile": 1.1}, "less than or equal to 1"),
        (AdaptSettings, {"stages": "none"}, "'all', 'init', 'dyna' or 'init+dyna'"),
        (TrainSettings, {"slips": -0.1}, "greater than or equal to 0"),
        (PretrainSettings, {"randomise": "mass=1..2"}, "expected a list"),
        (PretrainSettings, {"capacity": 100}, "`PretrainSettings.capacity` = 100: it must be at least 6432"),
    ],
)
def test_invalid_setting_is_rejected(settings_class, values, expected_message):
    with pytest.raises(SurefootError, match=re.escape(expected_message)):
        settings_class(**values)
    with pytest.raises(SurefootError, match=re.escape(expected_message)):
        dataclasses.replace(settings_class(), **values)


def test_settings_round_trip_through_json():
    settings = PretrainSettings(agent=AgentSettings(actor=[64, 64], noise=0), randomise=["mass=1x..2x"])
    record = json.loads(json.dumps(dataclasses.asdict(settings)))
    assert pydantic.TypeAdapter(PretrainSettings).validate_python(record) == settings
