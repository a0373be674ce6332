"""The world of an imported policy: the user's robot, with the policy's rate, gains, pose and sensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from surefoot.common.commands import CommandSpec
from surefoot.common.errors import SurefootError, check_choice
from surefoot.importing.description import CENTER_OF_MASS
from surefoot.worlds.mujoco import introspection
from surefoot.worlds.mujoco.actuators import compute_hold_ctrl
from surefoot.worlds.mujoco.hardware.defaults import make_simulator
from surefoot.worlds.mujoco.hardware.legs import place_on_ground
from surefoot.worlds.mujoco.mjcf.scene_edits import apply_scene_edits
from surefoot.worlds.mujoco.robot_file import PDControlConfig
from surefoot.worlds.mujoco.simulator import Simulator

VELOCITY_SENSOR = "base_lin_vel"  # the name of the velocimeter that is added if the MJCF has none


class WorldEditor:
    """Collects the changes that a policy needs in `robot`, and then builds the changed world."""

    def __init__(self, robot: Simulator) -> None:
        self._robot = robot
        self._spec = robot.source.parse_spec()
        self._settings: dict[str, Any] = {}

    def set_gains(self, kp: Mapping[str, float], kd: Mapping[str, float]) -> None:
        """Make each actuator a position servo with these gains, which are by actuator name."""
        pd = self._robot.robot.pd
        limits = pd.model_dump(include={"torque_limit", "armature"}) if pd else {}
        self._settings["pd"] = PDControlConfig(kp=dict(kp), kd=dict(kd), **limits)

    def set_home_pose(self, positions: Mapping[str, float]) -> None:
        """Make the keyframe "home" have these joint `positions`, with a mobile robot on the ground."""
        model = self._robot.model
        qpos = self._robot.home_qpos.copy()
        qpos[[model.joint(name).qposadr[0] for name in positions]] = list(positions.values())
        if self._robot.stance and self._robot.base and not np.allclose(qpos, self._robot.home_qpos):
            qpos = place_on_ground(model, self._robot.base, qpos)
        key = self._spec.key("home") or self._spec.add_key(name="home")
        key.qpos = qpos.tolist()
        key.ctrl = compute_hold_ctrl(
            model, introspection.make_data_at_qpos(model, qpos).actuator_length
        ).tolist()

    def add_velocimeter(self, site_name: str | None) -> tuple[list[str], str]:
        """Return the signals of the base's linear velocity, and a description of where it is measured.

        With no `site_name`, that is the robot file's IMU, else the site of the MJCF's only velocimeter, else
        the base's only site with "imu" in its name, else the base's center of mass.
        """
        model = self._robot.model
        if self._robot.base is None:
            raise SurefootError(f"observation has base_lin_vel, but {self._robot.name} has a fixed base")
        base_id = self._robot.base.body_id
        site_names = introspection.list_names(model, "site")
        sensors = {
            site_names[model.sensor_objid[index]]: name
            for index, name in enumerate(introspection.list_names(model, "sensor"))
            if model.sensor_type[index] == mujoco.mjtSensor.mjSENS_VELOCIMETER
        }
        imu_sites = [
            name
            for name, body_id in zip(site_names, model.site_bodyid, strict=True)
            if body_id == base_id and "imu" in name.lower()
        ]
        unique_sites = [sites[0] for sites in (list(sensors), imu_sites) if len(sites) == 1]
        site_name = site_name or self._robot.robot.imu or [*unique_sites, CENTER_OF_MASS][0]
        check_choice("velocity_site", site_name, [*site_names, CENTER_OF_MASS])
        location = f"the site {site_name}"
        if site_name not in site_names:
            location = "the base's center of mass"
            self._spec.bodies[base_id].add_site(name=site_name, pos=model.body_ipos[base_id], group=5)
        if site_name not in sensors:
            sensors[site_name] = introspection.make_unique_name(
                VELOCITY_SENSOR, introspection.list_names(model, "sensor")
            )
            self._spec.add_sensor(
                name=sensors[site_name],
                type=mujoco.mjtSensor.mjSENS_VELOCIMETER,
                objtype=mujoco.mjtObj.mjOBJ_SITE,
                objname=site_name,
            )
        return [f"{sensors[site_name]}[{axis}]" for axis in range(3)], location

    def build_world(self, period: float, observation: Sequence[str], commands: CommandSpec) -> Simulator:
        """Return the changed world. Its action bounds are the widest that its servos accept."""
        robot = self._robot.robot
        ranges = {name: (low, high) for name, (low, high) in commands.items() if low < high}
        settings = self._settings | {
            "name": self._robot.name,
            "mjcf": self._robot.source.main_file,
            "period": period,
            "observation": tuple(observation),
            "commands": robot.commands | ranges,
            "actions": {},
        }
        config = robot.model_copy(update=settings)
        source = apply_scene_edits(self._robot.source.with_spec(self._spec), config)
        world = make_simulator(source, config, is_inherited=bool(config.hardware))
        model = world.model
        bounds = np.where(
            model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-4 * np.pi, 4 * np.pi]
        )
        actions = dict(zip(world.actions, map(tuple, bounds.tolist()), strict=True))
        world = Simulator(world.source, world.robot.model_copy(update={"actions": actions}))
        return world.vary(self._robot.dynamics_parameters.find_changes(self._robot.dynamics))
