from typing import Annotated, Literal

import pydantic
import pytest

from surefoot.common.errors import SurefootError
from surefoot.common.validation import validate_input


class Gains(pydantic.BaseModel, extra="forbid"):
    kp: Annotated[float, pydantic.Field(gt=0)]


class Config(pydantic.BaseModel, extra="forbid"):
    seeds: tuple[int, ...] = ()
    joints: dict[str, Gains] = {}
    start: Gains | Literal["home"] = "home"


def test_valid_input_is_converted():
    assert validate_input(Config, {"seeds": [1, 2]}, source="a.toml").seeds == (1, 2)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"seeds": 3}, "seeds = 3: expected a list, such as [3]"),
        ({"joints": 3}, "joints = 3: expected a table"),
        ({"joints": {"knee": {}}}, "joints.knee.kp is missing"),
        ({"start": {"kp": 0}}, "start.kp = 0: input should be greater than 0; start takes gains or home"),
        (
            {"joints": {"knee": {"kq": 1}}},
            "unknown key 'joints.knee.kq' (did you mean 'joints.knee.kp'?); choose from: joints.knee.kp",
        ),
    ],
)
def test_error_names_source_key_and_value(data, expected):
    with pytest.raises(SurefootError) as error:
        validate_input(Config, data, source="a.toml", hints={"start": "gains or home"})
    assert str(error.value) == f"a.toml: {expected}"
