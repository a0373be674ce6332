"""From an ONNX file, a robot and their descriptions to an `ImportedPolicy`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from surefoot.common.commands import CommandSpec
from surefoot.common.episodes import COMMAND_PREFIX
from surefoot.common.errors import SurefootError, check_choice, format_names
from surefoot.common.paths import PathLike
from surefoot.importing.description import VELOCITY_COMMANDS, Source, make_missing_key_error, read_policy_toml
from surefoot.importing.input_terms import LayoutBuilder
from surefoot.importing.merging import MergedDescription
from surefoot.importing.onnx_metadata import read_onnx_metadata
from surefoot.importing.robot_world import WorldEditor
from surefoot.importing.yaml_formats import read_policy_yaml
from surefoot.policies.imported.chain import list_position_terms
from surefoot.policies.imported.network import ImportedNetwork
from surefoot.policies.imported.policy import ImportedPolicy
from surefoot.policies.imported.serialization import make_observation_spec
from surefoot.policies.input_layout import CLOCK_SOURCE, InputBlock, InputLayout
from surefoot.policies.onnx.graph import OnnxGraph
from surefoot.policies.specs import UNBOUNDED, ActionSpec
from surefoot.training.control.default_specs import create_action_spec, create_observation_spec
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.mujoco import actuators, introspection
from surefoot.worlds.mujoco.sensors import IMU_UNITS
from surefoot.worlds.mujoco.simulator import Simulator


def import_onnx_policy(path: PathLike, robot: World, config_paths: Sequence[PathLike]) -> ImportedPolicy:
    """Return the policy in the ONNX file `path`, as its metadata and `config_paths` describe it."""
    robot = require_simulator(robot, "importing a policy")
    network = ImportedNetwork(OnnxGraph.from_file(path))
    actuator_by_joint = _map_joints_to_actuators(robot)
    sources = read_onnx_metadata(network.source.metadata, Path(path).name)
    sources += [_read_config(Path(config).expanduser(), actuator_by_joint) for config in config_paths]
    description = MergedDescription(sources)
    terms = description.get_terms()
    period = description.require_value("period")
    joints, action_joints = _resolve_joints(description, sources, robot, network.output_dim)
    pose = description.get_joint_values("default_pose", joints, joints, robot.model)
    if pose is None:
        raise make_missing_key_error("default_pose")
    default_pose = dict(zip(joints, pose.tolist(), strict=True))
    commands = _resolve_commands(description, any(term.name == "velocity_commands" for term in terms))

    editor = WorldEditor(robot)
    editor.set_home_pose(default_pose)
    _apply_gains(description, editor, robot, joints)
    velocity_signals: list[str] = []
    if any(term.name == "base_lin_vel" for term in terms):
        velocity_signals, location = editor.add_velocimeter(description.get("velocity_site"))
        description.notes.append(f"base_lin_vel is measured at {location}; velocity_site changes that")
    action_names = [actuator_by_joint[joint] for joint in action_joints]
    builder = LayoutBuilder(description, default_pose, action_names, list(commands), velocity_signals)
    layout, clock_period = builder.build_layout(terms, period)
    _check_input_size(layout, network)

    signals = _list_signals(layout, robot, velocity_signals)
    world = editor.build_world(period, signals, commands)
    action_spec = _build_action_spec(description, world, default_pose, action_joints)
    noise = create_observation_spec(world).noise
    observation_spec = make_observation_spec(world.observation, noise, layout, clock_period)
    measurable = {*IMU_UNITS, *(f"{joint}.{suffix}" for joint in joints for suffix in ("pos", "vel"))}
    unmeasurable = [
        block.name if block.name != "signals" else name
        for block in layout.blocks
        for name in block.sources
        if name in signals and name not in measurable
    ]
    evidence = {
        "method": "import",
        "source": Path(path).name,
        "descriptions": [source.name for source in sources],
        "unmeasurable": list(dict.fromkeys(unmeasurable)),
        "findings": _describe_import(network, layout, world, list(dict.fromkeys(unmeasurable))),
        "notes": description.notes,
    }
    has_joystick_task = "joystick" in world.tasks and tuple(commands) == VELOCITY_COMMANDS
    task = "joystick" if has_joystick_task else None
    return ImportedPolicy(world, network, observation_spec, action_spec, commands, task, evidence)


def _read_config(path: Path, robot_joints: Collection[str]) -> Source:
    if not path.is_file():
        raise SurefootError(f"there is no file at {path}")
    suffix = check_choice(f"config suffix (of {path})", path.suffix.lower(), (".toml", ".yaml", ".yml"))
    return read_policy_toml(path) if suffix == ".toml" else read_policy_yaml(path, robot_joints)


def _map_joints_to_actuators(robot: Simulator) -> dict[str, str]:
    """Return each actuated joint's `ACTUATOR.ctrl` signal, in the order of the actuators."""
    joint_ids = introspection.find_actuator_joints(robot.model)
    if (joint_ids < 0).any() or len(set(joint_ids)) < len(joint_ids):
        raise SurefootError(f"importing a policy needs one joint for each actuator, unlike in {robot.name}")
    joints = [term.removesuffix(".pos") for term in list_position_terms(robot)]
    return dict(zip(joints, robot.actions, strict=True))


def _resolve_joints(
    description: MergedDescription, sources: Sequence[Source], robot: Simulator, output_dim: int
) -> tuple[list[str], list[str]]:
    """Return the joints that the policy reads and those that it commands, each in its order."""
    actuated_joints = list(_map_joints_to_actuators(robot))
    joints = description.get("joints")
    if joints is None:
        if any(source.key_names.get("joints") == "joint_ids_map" for source in sources):
            raise make_missing_key_error("joints", f"the SDK's joint order is not known for {robot.name}")
        joints = actuated_joints
        description.notes.append(
            f"joints is not given, so the order is the actuators': {format_names(joints)}"
        )
    action_joints = description.get("action_joints") or joints
    joint_names = np.array(introspection.list_names(robot.model, "joint"))
    scalar_joints = joint_names[robot.model.jnt_type >= introspection.SLIDE].tolist()
    for key, names, valid_names in (
        ("joints", joints, scalar_joints),
        ("action_joints", action_joints, [name for name in joints if name in actuated_joints]),
    ):
        if key == "action_joints" and len(names) != output_dim:
            raise SurefootError(
                f"the network has {output_dim} outputs, but the description has {len(names)} joints; "
                "check the robot, or set action_joints to the joints that the outputs command, in order"
            )
        for name in names:
            check_choice(f"joint of {robot.name} (in {key})", name, valid_names)
            if names.count(name) > 1:
                raise SurefootError(f"{key} has {name} twice")
    if held_joints := [name for name in actuated_joints if name not in action_joints]:
        description.notes.append(
            f"the policy does not command {format_names(held_joints)}, which hold their pose"
        )
    return list(joints), list(action_joints)


def _resolve_commands(description: MergedDescription, has_command_term: bool) -> CommandSpec:
    """Return the commands that the network reads. The velocity commands have a fixed order."""
    ranges = description.get("commands") or {}
    if ranges and not has_command_term:
        description.notes.append("commands is ignored, because the observation has no velocity_commands")
        return CommandSpec()
    if ranges.keys() <= set(VELOCITY_COMMANDS):
        return CommandSpec({name: ranges[name] for name in VELOCITY_COMMANDS if name in ranges})
    description.notes.append(f"commands are read in the order {format_names(ranges)}")
    return CommandSpec(ranges)


def _apply_gains(
    description: MergedDescription, editor: WorldEditor, robot: Simulator, joints: Sequence[str]
) -> None:
    """Give the servos the description's gains. Without any, the robot must have gains of its own."""
    model = robot.model
    actuator_by_joint = _map_joints_to_actuators(robot)
    actuated_joints = [joint for joint in joints if joint in actuator_by_joint]
    kp, kd = (
        description.get_joint_values(key, actuated_joints, joints, model) for key in ("stiffness", "damping")
    )
    has_servos = actuators.find_position_inputs(model) & actuators.find_joint_unit_servos(model)
    has_own_gains = has_servos.all() and not (robot.derivation and robot.derivation.has_gains)
    if kp is None and kd is None and has_own_gains:
        description.notes.append(
            "stiffness and damping are not given, so they are those of the robot's servos"
        )
        return
    if kp is None or kd is None:
        key = "stiffness" if kp is None else "damping"
        raise make_missing_key_error(key, "the policy needs the PD gains that it was trained with")
    names = introspection.list_names(model, "actuator")
    own_gains = -model.actuator_biasprm[:, 1:3].T
    indices = [list(actuator_by_joint).index(joint) for joint in actuated_joints]
    own_gains[:, indices] = [kp, kd]
    if not (own_gains[0] > 0).all():
        raise make_missing_key_error(
            "stiffness", f"{names[own_gains[0].argmin()]} has none, so add it to joints"
        )
    editor.set_gains(*(dict(zip(names, gains.tolist(), strict=True)) for gains in own_gains))


def _format_block(block: InputBlock) -> str:
    return f"{block.name} {len(block.sources)}" + (f" x {block.history}" if block.history > 1 else "")


def _check_input_size(layout: InputLayout, network: ImportedNetwork) -> None:
    if (size := len(layout.compute_input_indices())) != network.input_dim:
        raise SurefootError(
            f"observation has {size} values ({', '.join(map(_format_block, layout.blocks))}), but the "
            f"network's input {network.input_port.name} has {network.input_dim}; check the terms and history"
        )


def _list_signals(layout: InputLayout, robot: Simulator, velocity_signals: Sequence[str]) -> list[str]:
    """Return the signals that `layout` reads and every actuated joint's position, in the robot's order."""
    other_sources = {*robot.actions, *map(CLOCK_SOURCE.format, range(len(layout.clock_phases)))}
    available_names = list(dict.fromkeys([*velocity_signals, *robot.observation, *robot.signal_columns]))
    names = set(list_position_terms(robot))
    for block in layout.blocks:
        for name in block.sources:
            if name not in other_sources and not name.startswith(COMMAND_PREFIX):
                names.add(check_choice(f"signal of {robot.name} (for {block.name})", name, available_names))
    return [name for name in available_names if name in names]


def _build_action_spec(
    description: MergedDescription,
    world: Simulator,
    default_pose: dict[str, float],
    action_joints: Sequence[str],
) -> ActionSpec:
    scale, offset = (
        description.get_joint_values(key, action_joints, list(default_pose), world.model)
        for key in ("action_scale", "action_offset")
    )
    if scale is None:
        raise make_missing_key_error("action_scale")
    if offset is None:
        offset = np.array([default_pose[joint] for joint in action_joints])
    bounds = description.get("target_clip") or [(-np.inf, np.inf)] * len(action_joints)
    if len(bounds) != len(action_joints):
        raise SurefootError(
            f"target_clip has {len(bounds)} ranges, but there are {len(action_joints)} outputs"
        )
    servos = create_action_spec(world)
    indices = [servos.position_terms.index(f"{joint}.pos") for joint in action_joints]
    return replace(
        servos,
        names=tuple(servos.names[index] for index in indices),
        position_terms=tuple(servos.position_terms[index] for index in indices),
        offset=offset.astype(np.float32),
        scale=scale.astype(np.float32),
        rate_limit=np.full(len(indices), UNBOUNDED, np.float32),
        is_incremental=False,
        kp=servos.kp[indices],
        kd=servos.kd[indices],
        target_bounds=np.clip(np.transpose(bounds), -UNBOUNDED, UNBOUNDED).astype(np.float32),
        max_output=description.get("action_clip") or UNBOUNDED,
    )


def _describe_import(
    network: ImportedNetwork, layout: InputLayout, world: Simulator, unmeasurable: Sequence[str]
) -> list[str]:
    """Return sentences on the input, the output, and what a real robot cannot measure."""
    findings = [
        f"Input {network.input_port.name}: {', '.join(map(_format_block, layout.blocks))}.",
        f"Output {network.output_port.name}: {network.output_dim} targets at {1 / world.period:.4g} Hz.",
    ]
    if network.state_ports:
        findings.append(f"Recurrent state: {format_names(port.name for port, _ in network.state_ports)}.")
    if layout.clock_phases and layout.min_command:
        findings.append(f"The gait clock rests while the commands' norm is under {layout.min_command:g}.")
    if not unmeasurable:
        return [*findings, "Joint encoders and an IMU measure every input."]
    return [
        *findings,
        f"A real robot cannot measure {format_names(unmeasurable)} with joint encoders and an IMU. "
        "Simulation supplies the true value; on hardware it needs a state estimator or another sensor.",
    ]
