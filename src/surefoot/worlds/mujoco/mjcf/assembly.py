"""Compilation of a user's MJCF to the simulated model, and export of that MJCF with changed dynamics."""

import contextlib
import copy
from collections.abc import Callable

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco import ground, introspection
from surefoot.worlds.mujoco.actuators import find_position_inputs
from surefoot.worlds.mujoco.end_effectors import find_end_effectors
from surefoot.worlds.mujoco.mjcf.parameter_export import write_fields_to_spec
from surefoot.worlds.mujoco.mjcf.source import MjcfSource, compile_spec
from surefoot.worlds.mujoco.model_fields import ModelFields
from surefoot.worlds.mujoco.parameters import DynamicsParameterSet

_DELAY_COMMENT = """
  MuJoCo resets the delay queues to 0, which a position servo takes as its target. To hold a keyframe's pose,
  call mj_initCtrlHistory for each actuator, with that pose's ctrl, after mj_resetDataKeyframe.
"""


class ModelAssembly:
    """The compiled models of one MJCF source.

    Attributes:
        model: The nominal model. Its physics is bit-identical to the source's. It has the sensor and sites
            that the signals need, a floor if the robot needs one, and no visual-only elements.
        base: The robot's mobile base, or None for a fixed-base robot.
        link_radius: The mean bounding radius of the robot's links, in m.
        num_user_sensors: The number of sensors in the source.
        end_effectors: The names of a fixed-base robot's end-effector sites.
    """

    def __init__(self, source: MjcfSource) -> None:
        self._source = source
        self._spec = _parse_with_mocap_at_home(source)
        source_model = compile_spec(self._spec)
        _check_model_supported(source_model, source.main_file)
        self.base = introspection.find_mobile_base(source_model)
        self.link_radius = introspection.compute_mean_link_radius(source_model)
        self.num_user_sensors = source_model.nsensor
        self._needs_floor = ground.needs_floor(source_model, self.base, source.main_file)

        # The base's velocity signals would be 0 with sensors disabled.
        self._spec.option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        self.end_effectors: tuple[str, ...] = ()
        if self.base is None:
            self.end_effectors = _add_end_effector_sites(self._spec, source_model)
        else:
            _add_subtree_velocity_sensor(self._spec, source_model, self.base.body_id)
        if self._needs_floor:
            ground.add_floor(self._spec)
        _discard_visual_elements(self._spec)
        self.model = _compile_for_simulation(self._spec)
        # By history length and ids of the bodies that must not be compiled as simple.
        self._model_cache: dict[tuple[int, tuple[int, ...]], mujoco.MjModel] = {(0, ()): self.model}

    def with_sensors(self, add_sensors: Callable[[mujoco.MjSpec, mujoco.MjModel], None]) -> "ModelAssembly":
        """Return a copy whose models also have the sensors that `add_sensors(spec, model)` appends."""
        assembly = copy.copy(self)
        assembly._spec = self._spec.copy()
        add_sensors(assembly._spec, self.model)
        assembly.model = _compile_for_simulation(assembly._spec)
        assembly._model_cache = {(0, ()): assembly.model}
        return assembly

    def select_model(self, fields: ModelFields) -> mujoco.MjModel:
        """Return the nominal model, compiled so that overrides of `fields` (num_envs, ...) take effect.

        An actuator's delay needs a history buffer, and the center of mass of a body that was compiled as
        simple cannot be moved.
        """
        model = self.model
        history_length = _compute_history_length(model, fields)
        is_com_moved = (fields.get("body_ipos", model.body_ipos[None]) != model.body_ipos).any(axis=(0, 2))
        non_simple_bodies = tuple(np.flatnonzero(is_com_moved & (model.body_simple > 0)).tolist())
        cache_key = (history_length, non_simple_bodies)
        if cache_key not in self._model_cache:
            spec = self._spec.copy()
            _reserve_ctrl_history(spec, history_length)
            for body_id in non_simple_bodies:
                spec.bodies[body_id].simple = False
            self._model_cache[cache_key] = _compile_for_simulation(spec)
        return self._model_cache[cache_key]

    def build_spec(self, dynamics: np.ndarray) -> mujoco.MjSpec:
        """Return the source's complete spec, with `dynamics` (dynamics_dim,) and any added floor."""
        spec = _parse_with_mocap_at_home(self._source)
        if self._needs_floor:
            ground.add_floor(spec)
        nominal_model = compile_spec(spec)
        batched_fields = DynamicsParameterSet(nominal_model, self.base).compute_model_fields(dynamics[None])
        fields = {name: values[0] for name, values in batched_fields.items()}
        _reserve_ctrl_history(spec, _compute_history_length(nominal_model, fields))
        write_fields_to_spec(spec, nominal_model, fields)
        is_delayed = fields.get("actuator_delay", nominal_model.actuator_delay) > 0
        has_delayed_servo = (is_delayed & find_position_inputs(nominal_model)).any()
        if has_delayed_servo and _DELAY_COMMENT not in spec.comment:
            spec.comment += _DELAY_COMMENT
        return spec


def _check_model_supported(model: mujoco.MjModel, file_name: str) -> None:
    """Raise `SurefootError` if the model cannot be controlled, or has state outside qpos, qvel and act."""
    if model.nv == 0:
        raise SurefootError(f"{file_name} has no joints, so nothing in it can be actuated")
    if model.nu == 0:
        raise SurefootError(
            f"{file_name} has no actuators; to drive its joints with position servos, use a robot file "
            f'(.toml) with the lines mjcf = "{file_name}" and pd = {{ kp = 20, kd = 0.5 }}, '
            "with the robot's actual gains"
        )
    if model.nu != model.nactuator:
        raise SurefootError(
            f"an actuator in {file_name} takes several controls; give each a single input, "
            'such as <pid input="pos">'
        )
    if model.flex_ipc.any():
        raise SurefootError(
            f'a flex in {file_name} has IPC contact, whose state cannot be restored; set ipc="false"'
        )


def _parse_with_mocap_at_home(source: MjcfSource) -> mujoco.MjSpec:
    """Return the source's spec with mocap bodies at their home-keyframe poses, which states do not store."""
    spec = source.parse_spec()
    if spec.keys and any(body.mocap for body in spec.bodies):
        model = compile_spec(spec)
        keyframe = introspection.find_home_keyframe(model)
        is_mocap = model.body_mocapid >= 0
        positions = model.key_mpos[keyframe].reshape(-1, 3)
        quaternions = model.key_mquat[keyframe].reshape(-1, 4)
        if (model.body_pos[is_mocap] != positions).any() or (model.body_quat[is_mocap] != quaternions).any():
            model.body_pos[is_mocap] = positions
            model.body_quat[is_mocap] = quaternions
            spec.copy_back(model)
    return spec


def _add_subtree_velocity_sensor(spec: mujoco.MjSpec, model: mujoco.MjModel, body_id: int) -> None:
    """Add a sensor, without which MuJoCo does not compute `subtree_linvel` and `subtree_angmom`."""
    body_name = introspection.list_names(model, "body")[body_id]
    spec.bodies[body_id].name = body_name
    spec.add_sensor(
        type=mujoco.mjtSensor.mjSENS_SUBTREELINVEL, objtype=mujoco.mjtObj.mjOBJ_BODY, objname=body_name
    )


def _add_end_effector_sites(spec: mujoco.MjSpec, model: mujoco.MjModel) -> tuple[str, ...]:
    """Add a site to each leaf link that has none. Return the names of all end-effector sites."""
    for site, name in zip(spec.sites, introspection.list_names(model, "site"), strict=True):
        site.name = name  # a new site must not renumber the unnamed ones
    end_effectors = find_end_effectors(model)
    for name, placement in end_effectors.items():
        if placement is not None:
            spec.bodies[placement.body_id].add_site(name=name, pos=placement.position, fromto=[np.nan] * 6)
    return tuple(end_effectors)


def _compute_history_length(model: mujoco.MjModel, fields: ModelFields) -> int:
    """Return the number of past ctrl samples that the longest delay in `fields` needs."""
    delay = np.max(fields.get("actuator_delay", 0.0))
    return int(delay / model.opt.timestep) + 2 if delay else 0


def _reserve_ctrl_history(spec: mujoco.MjSpec, history_length: int) -> None:
    for actuator in spec.actuators:
        actuator.nsample = max(actuator.nsample, history_length)


def _discard_visual_elements(spec: mujoco.MjSpec) -> None:
    """Delete lights, unused cameras, and visual geoms unless rangefinders or fluid forces depend on geoms."""
    has_rangefinder = any(sensor.type == mujoco.mjtSensor.mjSENS_RANGEFINDER for sensor in spec.sensors)
    if not has_rangefinder and not any(geom.fluid_ellipsoid for geom in spec.geoms):
        with contextlib.suppress(ValueError):  # raised if visual geoms determine a body's inertia
            spec.discard_visual()
    sensor_targets = {name for sensor in spec.sensors for name in (sensor.objname, sensor.refname) if name}
    for element in (*spec.lights, *(camera for camera in spec.cameras if camera.name not in sensor_targets)):
        spec.delete(element)


def _compile_for_simulation(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compile `spec`, with island discovery disabled where a single kinematic tree makes it redundant."""
    model = compile_spec(spec)
    if model.ntree == 1 and not model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    return model
