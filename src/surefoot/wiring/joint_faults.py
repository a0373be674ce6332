"""Wiring errors of the joints: their order, signs, units and default pose, and the scale of the actions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from surefoot.common.errors import format_names
from surefoot.wiring.faults import DEGREES_PER_RADIAN, Fault, FaultFamily
from surefoot.wiring.hypothesis import Wiring, WiringScorer
from surefoot.worlds.capabilities import HasMujocoModel
from surefoot.worlds.mujoco import introspection

MAX_PERMUTED_LIMBS = 4
MAX_LISTED_JOINTS = 12
NUM_ASSIGNMENT_ITERATIONS = 4
# Where an error is: whether it affects the readings and the targets, by its description.
LOCATIONS = {
    "the readings and the targets": (True, True),
    "the readings": (True, False),
    "the targets": (False, True),
}


class JointFaults:
    """Generates faults on top of `wiring`. Joints are indexed in the order of the policy's outputs.

    Attributes:
        position_columns: The input that is each joint's position. It is empty unless all are inputs.
        velocity_columns: The same for the velocities.
    """

    def __init__(self, scorer: WiringScorer, wiring: Wiring) -> None:
        self._scorer = scorer
        self._wiring = wiring
        replay = scorer.replay
        world = replay.world
        self._default = replay.default_targets
        self._actuator_ids = np.array([world.actions.index(name) for name in replay.action_names])
        self._names = [name.removesuffix(".ctrl") for name in replay.action_names]
        self._indices = np.arange(len(self._names))
        self._paths = [(index,) for index in self._indices.tolist()]  # the joints from the base to each one
        if isinstance(world, HasMujocoModel):
            model = world.model
            joint_ids = introspection.find_actuator_joints(model)[self._actuator_ids].tolist()
            if min(joint_ids) >= 0 and len(set(joint_ids)) == len(joint_ids):
                self._names = [introspection.list_names(model, "joint")[index] for index in joint_ids]
                chains = [
                    introspection.list_chain_joints(model, model.jnt_bodyid[index]) for index in joint_ids
                ]
                self._paths = [
                    tuple(
                        joint_ids.index(other)
                        for other in sorted(chain)
                        if other in joint_ids and other <= index
                    )
                    for index, chain in zip(joint_ids, chains, strict=True)
                ]
        self.position_columns = self._find_columns("pos")
        self.velocity_columns = self._find_columns("vel")

    def _find_columns(self, suffix: str) -> np.ndarray:
        input_names = self._scorer.steps.input_names
        names = [f"{name}.{suffix}" for name in self._names]
        return np.array([input_names.index(name) for name in names if set(names) <= set(input_names)], int)

    def _map_joints(self, location: str, gain: np.ndarray | float, shift: np.ndarray | float) -> Wiring:
        """Return the wiring in which the policy's joint coordinates are `gain` * the robot's + `shift`."""
        wiring = self._wiring
        affects_readings, affects_targets = LOCATIONS[location]
        if affects_readings and len(self.position_columns):
            wiring = wiring.map_inputs(self.position_columns, gain, shift)
        if affects_readings and len(self.velocity_columns):
            wiring = wiring.map_inputs(self.velocity_columns, gain, 0.0)
        return wiring.map_outputs(1 / gain, -shift / gain) if affects_targets else wiring

    def _reorder_joints(self, location: str, order: np.ndarray) -> Wiring:
        wiring = self._wiring
        affects_readings, affects_targets = LOCATIONS[location]
        for columns in (self.position_columns, self.velocity_columns):
            if affects_readings and len(columns):
                wiring = wiring.reorder_inputs(columns, columns[order])
        return replace(wiring, output_order=wiring.output_order[order]) if affects_targets else wiring

    def _list_limbs(self) -> list[list[int]]:
        """Return the unbranched chains of joints that end in a leaf, in the robot's order."""
        leaves = [path for path in self._paths if sum(path[-1] in other for other in self._paths) == 1]
        limbs = [[index for index in leaf if sum(index in other for other in leaves) == 1] for leaf in leaves]
        return sorted(limbs, key=lambda limb: self._actuator_ids[limb[0]])

    def _iterate_limb_permutations(self) -> Iterator[np.ndarray]:
        """Yield each permutation of similar limbs, the identity included."""
        yield self._indices
        for _, group in itertools.groupby(sorted(self._list_limbs(), key=len), len):
            limbs = list(group)
            if 1 < len(limbs) <= MAX_PERMUTED_LIMBS:
                for permuted_limbs in itertools.islice(itertools.permutations(limbs), 1, None):
                    order = self._indices.copy()
                    order[np.ravel(limbs)] = np.ravel(permuted_limbs)
                    yield order

    def _iterate_orders(self) -> Iterator[np.ndarray]:
        """Yield conventional joint orders, with their limbs permuted and inverted, and then every swap."""
        depths = np.array([len(path) for path in self._paths])
        conventions = (
            self._indices,
            np.argsort(self._actuator_ids),
            np.lexsort([self._actuator_ids, depths]),  # breadth-first, as in Isaac Lab
            np.argsort(self._names),
        )
        for convention, limb_order in itertools.product(conventions, self._iterate_limb_permutations()):
            yield limb_order[convention]
            yield np.argsort(limb_order[convention])
        yield self._indices[::-1]
        for shift in (1, -1):
            yield np.roll(self._indices, shift)
        for pair in itertools.combinations(self._indices, 2):
            order = self._indices.copy()
            order[list(pair)] = pair[::-1]
            yield order

    def _fit_order(self, location: str) -> np.ndarray:
        """Return the order that matches each output to the most similar logged target, by iteration."""
        scorer = self._scorer
        logged_targets = scorer.steps.targets[scorer.sampled_steps[:64]][:, self._wiring.output_order]
        order = self._indices
        for _ in range(NUM_ASSIGNMENT_ITERATIONS):
            residuals = scorer.compute_residuals([self._reorder_joints(location, order)], 64)[0]
            targets = np.nan_to_num(residuals) + logged_targets[:, order]
            order = linear_sum_assignment(np.abs(targets[:, :, None] - logged_targets[:, None]).mean(axis=0))[
                1
            ]
        return order

    def iterate_order_faults(self) -> Iterator[Fault]:
        fitted_orders = [self._fit_order(location) for location, flags in LOCATIONS.items() if flags[1]]
        orders = {tuple(order.tolist()): order for order in (*self._iterate_orders(), *fitted_orders)}
        for order in orders.values():
            moved = np.flatnonzero(order != self._indices)
            pairs = [(self._names[index], self._names[order[index]]) for index in moved]
            if not pairs:
                continue
            if (order[order] == self._indices).all():
                swaps = [f"{first} and {second}" for first, second in pairs if first < second]
                summary = "Joints are swapped in {}: " + _format_list(swaps)
            else:
                moves = [f"the policy's {first} is the robot's {second}" for first, second in pairs]
                summary = "The joint order is wrong in {}: " + _format_list(moves)
            for location in LOCATIONS:
                finding = summary.replace("{}", location, 1) + "."
                yield Fault("joint order", finding, self._reorder_joints(location, order))

    def iterate_sign_faults(self) -> Iterator[Fault]:
        limbs = self._list_limbs()
        groups: list[Sequence[int]] = [*self._indices[:, None].tolist(), *limbs, self._indices.tolist()]
        for _, similar_limbs in itertools.groupby(sorted(limbs, key=len), len):
            for joints in zip(*similar_limbs, strict=True):  # the same joint of each limb
                groups += [
                    joints,
                    joints[::2],
                    joints[1::2],
                    joints[: len(joints) // 2],
                    joints[len(joints) // 2 :],
                ]
        for group in dict.fromkeys(tuple(group) for group in groups if len(group)):
            signs = np.where(np.isin(self._indices, group), -1, 1).astype(np.float32)
            names = format_names(self._names[index] for index in group)
            for location in LOCATIONS:
                finding = f"The sign of {names} is flipped in {location}"
                yield Fault("sign", f"{finding}.", self._map_joints(location, signs, 0.0))
                if (shift := self._default * (1 - signs)).any():
                    wiring = self._map_joints(location, signs, shift)
                    yield Fault("sign", f"{finding}, about the default pose.", wiring)
            for quantity, columns in (
                ("position", self.position_columns),
                ("velocity", self.velocity_columns),
            ):
                if len(columns):
                    finding = f"The sign of the {quantity} of {names} is flipped in the readings."
                    yield Fault("sign", finding, self._wiring.map_inputs(columns, signs, 0.0))

    def iterate_unit_faults(self) -> Iterator[Fault]:
        for gain, unit, other_unit in (
            (DEGREES_PER_RADIAN, "degrees", "radians"),
            (1 / DEGREES_PER_RADIAN, "radians", "degrees"),
        ):
            suffix = f"are in {unit} for the policy, and in {other_unit} in the log."
            for location in LOCATIONS:
                wiring = self._map_joints(location, gain, 0.0)
                yield Fault("degrees", f"The joint angles of {location} {suffix}", wiring, gain < 1)
            if len(self.position_columns):
                wiring = self._wiring.map_inputs(self.position_columns, gain, 0.0)
                yield Fault("degrees", f"The joint positions {suffix}", wiring, gain < 1)
                wiring = self._wiring.map_inputs(self.position_columns, gain, (1 - gain) * self._default)
                yield Fault(
                    "degrees", f"The joints' offsets from the default pose {suffix}", wiring, gain < 1
                )

    def iterate_families(self) -> Iterator[FaultFamily]:
        for location in LOCATIONS:

            def make_pose_fault(shift: np.ndarray, location: str = location) -> Fault:
                indices = np.flatnonzero(np.abs(shift) >= 0.25 * np.abs(shift).max())
                changes = _format_list([f"{self._names[index]} by {-shift[index]:+.2f}" for index in indices])
                finding = f"The default pose is wrong in {location}: it is offset for {changes} rad."
                if np.allclose(shift, self._default, atol=0.02):
                    finding = f"The default pose is missing from {location}: it is taken as zero."
                return Fault("default pose", finding, self._map_joints(location, 1.0, shift), penalty=0.1)

            yield FaultFamily(make_pose_fault, [0 * self._default, self._default, -self._default])

        for size in (1, len(self._names)):
            yield FaultFamily(self._make_scale_fault, [[gain] * size for gain in (0.25, 0.5, 1, 2, 4)])

    def _make_scale_fault(self, parameters: np.ndarray) -> Fault:
        """Return the fault of one action scale factor for all joints, or of one for each."""
        gains = np.copysign(np.maximum(np.abs(parameters), 1e-3), parameters)
        wiring = self._wiring.map_outputs(gains, (1 - gains) * self._default)
        if len(gains) == 1:
            finding = (
                f"The action scale is wrong: the targets move {gains[0]:.2g} times as far as they should."
            )
            return Fault("scale", finding, wiring, penalty=0.03)
        indices = np.flatnonzero(np.abs(gains - 1) >= 0.25 * np.abs(gains - 1).max())
        factors = _format_list([f"{gains[index]:.2g} for {self._names[index]}" for index in indices])
        return Fault("scale", f"The action scale is wrong by a factor of {factors}.", wiring, penalty=0.1)


def _format_list(entries: list[str]) -> str:
    omitted_count = len(entries) - MAX_LISTED_JOINTS
    return "; ".join(entries[:MAX_LISTED_JOINTS]) + (
        f"; and {omitted_count} more" if omitted_count > 0 else ""
    )
