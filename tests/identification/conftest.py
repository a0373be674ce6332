"""Logs from stock MuJoCo, so that no fit is checked against Surefoot's own simulator alone."""

import mujoco
import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def write_stock_log(tmp_path_factory):
    def write_log(xml, compute_ctrl, seconds=8.0, period=0.02, read_sensors=None, edit=None):
        """Run `xml` from any first keyframe, and return the path of a CSV log and the true states.

        `read_sensors(data)` gives more columns, and `edit(table)` changes the table before it is written.
        """
        model = mujoco.MjModel.from_xml_string(xml)
        data = mujoco.MjData(model)
        if model.nkey:
            mujoco.mj_resetDataKeyframe(model, data, 0)
        mujoco.mj_forward(model, data)
        hinges = [
            model.joint(index) for index in np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE)
        ]
        rng = np.random.default_rng(0)
        rows = []
        states = []
        for step in range(round(seconds / period)):
            row = {"time": step * period}
            for joint in hinges:
                row[f"{joint.name}.pos"] = data.qpos[joint.qposadr[0]] + 5e-4 * rng.normal()
                row[f"{joint.name}.vel"] = data.qvel[joint.dofadr[0]] + 1e-2 * rng.normal()
            row |= read_sensors(data) if read_sensors else {}
            data.ctrl = compute_ctrl(step * period)
            rows.append(
                row | {f"{model.actuator(index).name}.ctrl": data.ctrl[index] for index in range(model.nu)}
            )
            states.append(np.append(data.qpos, data.qvel))
            mujoco.mj_step(model, data, round(period / model.opt.timestep))
        table = pl.DataFrame(rows)
        path = tmp_path_factory.mktemp("log") / "run.csv"
        (edit(table) if edit else table).write_csv(path)
        return path, np.array(states)

    return write_log


@pytest.fixture
def write_mjcf(tmp_path):
    def write_file(xml):
        (tmp_path / "robot.xml").write_text(xml)
        return tmp_path / "robot.xml"

    return write_file
