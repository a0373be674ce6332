import pytest

import surefoot as sf


@pytest.fixture(scope="session")
def teacher(tmp_path_factory):
    """A briefly trained PPO policy for the lunar lander, from state."""
    return sf.train("lunar-lander", tmp_path_factory.mktemp("teacher"), steps=200, progress=False)
