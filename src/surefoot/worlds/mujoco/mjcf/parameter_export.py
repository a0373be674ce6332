"""Export of model field overrides to an `MjSpec`, so that unmodified MuJoCo compiles the same physics."""

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco.introspection import get_model_field
from surefoot.worlds.mujoco.mjcf.source import compile_spec
from surefoot.worlds.mujoco.model_fields import ModelFields

# The compiler would recompute these from the edited masses, for settotalmass, dampratio or springdamper.
_MASS_DEPENDENT_FIELDS = (
    "body_mass",
    "body_inertia",
    "body_ipos",
    "body_iquat",
    "actuator_biasprm",
    "dof_damping",
    "jnt_stiffness",
)
# The model fields that `MjSpec.copy_back` silently ignores, and the list of the spec that holds each.
_SKIPPED_BY_COPY_BACK = {
    "actuator_delay": "actuators",
    "body_gravcomp": "bodies",
    "jnt_actfrcrange": "joints",
}


def write_fields_to_spec(spec: mujoco.MjSpec, nominal_model: mujoco.MjModel, fields: ModelFields) -> None:
    """Edit `spec`, which compiles to `nominal_model`, so that only the unbatched `fields` change."""
    if not fields:
        return
    targets = {name: get_model_field(nominal_model, name) for name in _MASS_DEPENDENT_FIELDS} | dict(fields)
    if any(name.startswith("body_") for name in fields):
        _disable_inertia_overrides(spec, targets["body_mass"][1:], targets["body_inertia"][1:])
    for name, list_name in _SKIPPED_BY_COPY_BACK.items():
        for element, value in zip(getattr(spec, list_name), fields.get(name, ()), strict=False):
            setattr(element, name.partition("_")[2], value)
    for _ in range(2):  # the second pass reverts what the compiler derived from the first
        model = compile_spec(spec)
        for name, values in targets.items():
            setattr(model.opt if name.startswith("opt.") else model, name.removeprefix("opt."), values)
        try:
            spec.copy_back(model)
        except ValueError as error:
            raise SurefootError(f"these dynamics cannot be written as MJCF: {error}") from error


def _disable_inertia_overrides(spec: mujoco.MjSpec, masses: np.ndarray, inertias: np.ndarray) -> None:
    """Relax the compiler settings that would override explicit `masses` and `inertias`."""
    for compiler in (spec.compiler, *(body.compiler for body in spec.bodies)):
        compiler.settotalmass = -1
        compiler.boundmass = masses.min(initial=compiler.boundmass)
        compiler.boundinertia = inertias.min(initial=compiler.boundinertia)
        if compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
            compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
