"""Conversion of a description's observation terms to the layout of a network's input."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from surefoot.common.episodes import COMMAND_PREFIX
from surefoot.common.errors import SurefootError, check_choice
from surefoot.importing.description import TermDescription, make_missing_key_error
from surefoot.importing.merging import MergedDescription
from surefoot.policies.input_layout import CLOCK_SOURCE, InputBlock, InputLayout
from surefoot.policies.specs import UNBOUNDED

MAX_CLOCK_STEPS = 100_000  # after which a clock whose period is no whole number of steps repeats
_CLOCK_FUNCTION_PHASES = {"sin": 0.0, "cos": 0.25}
_FIXED_SOURCES = {
    "base_ang_vel": [f"imu.gyro_{axis}" for axis in "xyz"],
    "projected_gravity": [f"imu.gravity_{axis}" for axis in "xyz"],
    "base_pos_z": ["height"],
}


class LayoutBuilder:
    """Resolves terms against a robot.

    Args:
        description: The policy's description. Notes on defaults are appended to it.
        default_pose: The default position of each joint that the policy reads, by name, in its order.
        action_names: The `ACTUATOR.ctrl` signals, in the order of the network's outputs.
        command_names: The run-time commands, in order.
        velocity_signals: The signals of base_lin_vel, if a term reads them.
    """

    def __init__(
        self,
        description: MergedDescription,
        default_pose: Mapping[str, float],
        action_names: Sequence[str],
        command_names: Sequence[str],
        velocity_signals: Sequence[str],
    ) -> None:
        self._description = description
        self._default_pose = default_pose
        self._command_names = command_names
        self._fixed_sources = _FIXED_SOURCES | {
            "last_action": list(action_names),
            "base_lin_vel": list(velocity_signals),
        }
        self._clock_outputs: list[tuple[float, float]] = []  # the phases of the function and of the leg

    def build_layout(self, terms: Sequence[TermDescription], period: float) -> tuple[InputLayout, int]:
        """Return the layout, and the number of control steps after which its clock repeats (0 for none)."""
        description = self._description
        blocks = tuple(map(self._build_block, terms))
        if unscaled_terms := [
            term.name for term in terms if term.scale is None and term.name != "gait_phase"
        ]:
            description.notes.append(f"no scale is given for {', '.join(unscaled_terms)}, so it is 1")
        history = {"history_layout": "term", "history_order": "oldest_first", "history_start": "first_frame"}
        if any(block.history > 1 for block in blocks):
            description.require_value("history_layout", "the observation has a history")
            history = {key: description.get_or_default(key, default) for key, default in history.items()}

        cycles_per_step = Fraction(0)
        min_command = 0.0
        if self._clock_outputs:
            gait_period = description.require_value("gait_period", "the observation has gait_phase")
            if gait_period < 2 * period:
                raise SurefootError(
                    f"gait_period is {gait_period:g} s, under two control steps of {period:g} s"
                )
            cycles_per_step = Fraction(period / gait_period).limit_denominator(MAX_CLOCK_STEPS)
            min_command = description.get_or_default("gait_min_command", 0.0) if self._command_names else 0.0
        rest_phase = description.get("gait_rest_phase")
        layout = InputLayout(
            blocks=blocks,
            is_frame_major=history["history_layout"] == "frame",
            is_newest_first=history["history_order"] == "newest_first",
            starts_with_zeros=history["history_start"] == "zeros",
            clock_cycles=cycles_per_step.numerator,
            clock_phases=tuple(sum(phases) % 1 for phases in self._clock_outputs),
            clock_rest_values=tuple(
                0.0 if rest_phase is None else np.sin(2 * np.pi * (function_phase + rest_phase))
                for function_phase, _ in self._clock_outputs
            ),
            min_command=min_command,
        )
        return layout, cycles_per_step.denominator if self._clock_outputs else 0

    def _build_block(self, term: TermDescription) -> InputBlock:
        sources = self._resolve_sources(term)
        offset = term.offset
        if offset is None and term.name == "joint_pos_rel":
            offset = tuple(self._default_pose[name.removesuffix(".pos")] for name in sources)

        def expand_field(field: str, value: float | tuple[float, ...]) -> tuple[float, ...]:
            if isinstance(value, tuple) and len(value) != len(sources):
                raise SurefootError(
                    f"observation: the {field} of {term.name} has {len(value)} values, "
                    f"but the term has {len(sources)}"
                )
            return value if isinstance(value, tuple) else (value,) * len(sources)

        low, high = np.clip(term.clip or (-np.inf, np.inf), -UNBOUNDED, UNBOUNDED)
        return InputBlock(
            name=term.name,
            sources=tuple(sources),
            offset=expand_field("offset", offset or 0.0),
            scale=expand_field("scale", 1.0 if term.scale is None else term.scale),
            clip=(low, high),
            history=term.history or self._description.get("history") or 1,
        )

    def _resolve_sources(self, term: TermDescription) -> list[str]:
        def select_names(kind: str, names: Sequence[str]) -> list[str]:
            return [check_choice(f"{kind} of {term.name}", name, names) for name in term.select or names]

        if term.phases and term.name != "gait_phase":
            raise SurefootError(f"observation: {term.name} takes no phases")
        if term.name in self._fixed_sources:
            if term.select:
                raise SurefootError(f"observation: {term.name} takes no select")
            return self._fixed_sources[term.name]
        if term.name == "signals":
            if not term.select:
                raise SurefootError('observation: signals needs select, such as select = ["tip.x"]')
            return list(term.select)
        if term.name == "velocity_commands":
            if not self._command_names:
                raise make_missing_key_error("commands", "the observation has velocity_commands")
            return [COMMAND_PREFIX + name for name in select_names("command", self._command_names)]
        if term.name == "gait_phase":
            first_index = len(self._clock_outputs)
            for function in select_names("function", list(_CLOCK_FUNCTION_PHASES)):
                self._clock_outputs += [
                    (_CLOCK_FUNCTION_PHASES[function], phase) for phase in term.phases or [0]
                ]
            return [CLOCK_SOURCE.format(index) for index in range(first_index, len(self._clock_outputs))]
        suffix = "vel" if term.name == "joint_vel_rel" else "pos"
        return [f"{joint}.{suffix}" for joint in select_names("joint", list(self._default_pose))]
