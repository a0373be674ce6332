"""The saved form of a `StageChain`: its arrays, and a JSON record of its names and scalars as bytes."""

from collections.abc import Mapping

import numpy as np
import pydantic

from surefoot.common import storage
from surefoot.common.errors import SurefootError
from surefoot.policies.specs import ActionSpec, ObservationSpec
from surefoot.policies.stages.latent import LatentStage


class _ChainRecord(pydantic.BaseModel, extra="forbid", strict=True):
    terms: tuple[str, ...] = pydantic.Field(alias="observation_terms")
    clip: float = pydantic.Field(alias="observation_clip")
    history: int = pydantic.Field(alias="history")
    clock_period: int = pydantic.Field(alias="clock_period")
    names: tuple[str, ...] = pydantic.Field(alias="action_names")
    position_terms: tuple[str, ...] = pydantic.Field(alias="position_terms")
    is_incremental: bool = pydantic.Field(alias="is_incremental")


def serialize_stages(observation: ObservationSpec, latent: LatentStage, action: ActionSpec) -> storage.Arrays:
    """Return the arrays from which `deserialize_stages` rebuilds the arguments."""
    record = _ChainRecord(
        observation_terms=tuple(observation.terms),
        observation_clip=float(observation.clip),
        history=int(observation.history),
        clock_period=int(observation.clock_period),
        action_names=tuple(action.names),
        position_terms=tuple(action.position_terms),
        is_incremental=bool(action.is_incremental),
    )
    return {
        "record": np.frombuffer(record.model_dump_json(by_alias=True).encode(), np.uint8),
        "observation/offset": observation.offset,
        "observation/scale": observation.scale,
        "observation/noise": observation.noise,
        "latent/grid": latent.grid,
        "latent/features": latent.features,
        "latent/defaults": latent.defaults,
        "latent/gains": latent.gains,
        "latent/offsets": latent.offsets,
        "action/offset": action.offset,
        "action/scale": action.scale,
        "action/rate_limit": action.rate_limit,
        "action/kp": action.kp,
        "action/kd": action.kd,
    }


def deserialize_stages(arrays: Mapping[str, np.ndarray]) -> tuple[ObservationSpec, LatentStage, ActionSpec]:
    """Invert `serialize_stages`. A missing array raises `KeyError`, and an invalid one `SurefootError`."""
    try:
        record = _ChainRecord.model_validate_json(arrays["record"].tobytes())
    except pydantic.ValidationError as error:
        raise SurefootError(f"the saved stages are corrupted ({error.errors()[0]['msg']})") from error
    observation = ObservationSpec(
        terms=record.terms,
        offset=arrays["observation/offset"],
        scale=arrays["observation/scale"],
        noise=arrays["observation/noise"],
        clip=record.clip,
        history=record.history,
        clock_period=record.clock_period,
    )
    latent = LatentStage(
        grid=arrays["latent/grid"],
        features=arrays["latent/features"],
        defaults=arrays["latent/defaults"],
        gains=arrays["latent/gains"],
        offsets=arrays["latent/offsets"],
    )
    action = ActionSpec(
        names=record.names,
        position_terms=record.position_terms,
        offset=arrays["action/offset"],
        scale=arrays["action/scale"],
        rate_limit=arrays["action/rate_limit"],
        is_incremental=record.is_incremental,
        kp=arrays["action/kp"],
        kd=arrays["action/kd"],
    )
    return observation, latent, action
