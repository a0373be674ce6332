"""Write `arm-policy.onnx`: a stiff linear controller that holds `arm.xml` in its default pose."""

from pathlib import Path

import onnx

# The input is joint_pos_rel, joint_vel_rel and last_action, for the shoulder and then the elbow.
GRAPH = """
<ir_version: 7, opset_import: ["" : 13]>
policy (float[1, 6] obs) => (float[1, 2] actions)
<float[6, 2] weight = {-6, 0, 0, -3, -0.25, 0, 0, -0.02, 0, 0, 0, 0}>
{ actions = MatMul(obs, weight) }
"""

onnx.save(onnx.parser.parse_model(GRAPH), Path(__file__).with_name("arm-policy.onnx"))
