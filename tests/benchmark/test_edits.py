import numpy as np

import surefoot as sf
from surefoot.benchmark import edits
from surefoot.worlds.factory import deserialize_world


def test_edited_model_survives_serialization():
    world = edits.stiff_hip(sf.make_world("walker"))
    np.testing.assert_array_equal(
        deserialize_world(*world.serialize()).model.jnt_range, world.model.jnt_range
    )
