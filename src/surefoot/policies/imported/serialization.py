"""The saved form of an imported policy's specs: a manifest entry and arrays."""

from collections.abc import Mapping

import numpy as np
import pydantic

from surefoot.common import storage
from surefoot.common.validation import validate_input
from surefoot.policies.input_layout import InputLayout
from surefoot.policies.specs import UNBOUNDED, ActionSpec, ObservationSpec


class _SpecRecord(pydantic.BaseModel, extra="forbid"):
    terms: tuple[str, ...] = pydantic.Field(alias="observation_terms")
    clock_period: int = pydantic.Field(alias="clock_period")
    layout: InputLayout = pydantic.Field(alias="layout")
    names: tuple[str, ...] = pydantic.Field(alias="action_names")
    position_terms: tuple[str, ...] = pydantic.Field(alias="position_terms")
    max_output: float = pydantic.Field(alias="max_output")


def make_observation_spec(
    terms: tuple[str, ...], noise: np.ndarray, layout: InputLayout, clock_period: int
) -> ObservationSpec:
    """Return the spec in which `layout` alone scales the readings."""
    return ObservationSpec(
        terms=terms,
        offset=np.zeros(len(terms), np.float32),
        scale=np.ones(len(terms), np.float32),
        noise=noise,
        clip=UNBOUNDED,
        history=layout.history,
        clock_period=clock_period,
        layout=layout,
    )


def serialize_specs(
    observation: ObservationSpec, action: ActionSpec
) -> tuple[storage.Record, storage.Arrays]:
    """Return the record and the arrays from which `deserialize_specs` rebuilds the arguments."""
    assert observation.layout
    assert action.target_bounds is not None
    record = _SpecRecord(
        observation_terms=observation.terms,
        clock_period=observation.clock_period,
        layout=observation.layout,
        action_names=action.names,
        position_terms=action.position_terms,
        max_output=action.max_output,
    )
    return record.model_dump(mode="json", by_alias=True), {
        "observation/noise": observation.noise,
        "action/offset": action.offset,
        "action/scale": action.scale,
        "action/target_bounds": action.target_bounds,
        "action/kp": action.kp,
        "action/kd": action.kd,
    }


def deserialize_specs(
    saved_record: storage.Record, arrays: Mapping[str, np.ndarray]
) -> tuple[ObservationSpec, ActionSpec]:
    """Invert `serialize_specs`. A missing array raises `KeyError`, and an invalid value `SurefootError`."""
    record = validate_input(_SpecRecord, saved_record, source="the saved policy is corrupted")
    observation = make_observation_spec(
        record.terms, arrays["observation/noise"], record.layout, record.clock_period
    )
    return observation, ActionSpec(
        names=record.names,
        position_terms=record.position_terms,
        offset=arrays["action/offset"],
        scale=arrays["action/scale"],
        rate_limit=np.full(len(record.names), UNBOUNDED, np.float32),
        is_incremental=False,
        kp=arrays["action/kp"],
        kd=arrays["action/kd"],
        target_bounds=arrays["action/target_bounds"],
        max_output=record.max_output,
    )
