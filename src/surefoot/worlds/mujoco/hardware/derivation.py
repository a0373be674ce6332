"""The record of what the hardware defaults changed in a user's MJCF."""

from dataclasses import dataclass, replace

from surefoot.common.storage import Record
from surefoot.worlds.mujoco.mjcf.source import MjcfSource
from surefoot.worlds.mujoco.robot_file import RobotConfig, validate_robot_config


@dataclass(frozen=True)
class Derivation:
    """What was derived for a robot, and the robot as it was before.

    Attributes:
        source: The MJCF with its own actuators and keyframes.
        robot: The robot file's settings, with `hardware` false.
        has_gains: Whether the PD gains were derived.
        has_pose: Whether the standing pose was derived.
    """

    source: MjcfSource
    robot: RobotConfig
    has_gains: bool
    has_pose: bool

    def serialize(self) -> tuple[Record, dict[str, bytes]]:
        """Return a JSON record, and the XML document by file name. The assets are those of the world."""
        robot = self.robot.model_dump() | {"mjcf": self.source.main_file}
        record = {"robot": robot, "gains": self.has_gains, "pose": self.has_pose}
        return record, {_get_original_name(self.source.main_file): self.source.files[self.source.main_file]}


def split_saved_files(
    record: Record | None, main_file: str, files: dict[str, bytes], digest: str
) -> tuple[MjcfSource, Derivation | None]:
    """Return a saved world's MJCF, and its derivation if there is a `record` from `Derivation.serialize`."""
    if record is None:
        return MjcfSource(main_file, files, digest, is_custom=True), None
    files = dict(files)
    original_xml = files.pop(_get_original_name(main_file))
    source = MjcfSource(main_file, files, digest, is_custom=True)
    return source, Derivation(
        replace(source, files={**files, main_file: original_xml}),
        validate_robot_config(record["robot"], "the saved world"),
        has_gains=bool(record["gains"]),
        has_pose=bool(record["pose"]),
    )


def _get_original_name(main_file: str) -> str:
    return f"original-{main_file}"
