"""Walker variants, for a shift's `world` entry, that a twin's dynamics parameters cannot represent."""

from surefoot.worlds.mujoco.simulator import Simulator


def springy_knees(world: Simulator) -> Simulator:
    """Return the Walker with a spring in each knee, of 20 N m/rad and at rest at -90 degrees."""
    spec = world.source.parse_spec()
    for side in ("left", "right"):
        joint = spec.joint(f"{side}_knee")
        joint.stiffness = [20.0, 0, 0]
        joint.springref = -90.0
    return Simulator(world.source.with_spec(spec), world.robot)


def soft_ground(world: Simulator) -> Simulator:
    """Return the Walker on a floor whose contacts have a time constant of 0.15 s."""
    spec = world.source.parse_spec()
    floor = spec.geom("floor")
    floor.priority = 1
    floor.solref = [0.15, 1.0]
    return Simulator(world.source.with_spec(spec), world.robot)


def stiff_hip(world: Simulator) -> Simulator:
    """Return the Walker with its right hip limited to between -5 and 35 degrees."""
    spec = world.source.parse_spec()
    spec.joint("right_hip").range = [-5.0, 35.0]
    return Simulator(world.source.with_spec(spec), world.robot)
