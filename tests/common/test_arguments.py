import pytest

from surefoot.common.arguments import format_argument, use_flag_names


@pytest.mark.parametrize(
    ("name", "value", "flag", "expected_python", "expected_flag"),
    [
        ("force", True, None, "`force=True`", "--force"),
        ("method", "fb", None, "`method='fb'`", "--method fb"),
        ("settings.mirror_after", None, None, "`settings.mirror_after`", "--mirror-after"),
        ("out", None, "--output", "`out`", "--output"),
    ],
)
def test_format_argument_follows_the_caller(name, value, flag, expected_python, expected_flag):
    with use_flag_names():
        assert format_argument(name, value, flag=flag) == expected_flag
    assert format_argument(name, value, flag=flag) == expected_python
