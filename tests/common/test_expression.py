import warnings
from contextlib import suppress

import numpy as np
import pytest
from dm_control.utils.rewards import tolerance
from hypothesis import given, settings
from hypothesis import strategies as st

import surefoot as sf
from surefoot.common.signals import Signals

X = np.linspace(-2, 3, 11)
Y = np.linspace(1, 2, 11)
SIGNALS = Signals({"x": 0, "knee.pos": 1, "odd-name": 0, "gyro[1]": 1}, np.column_stack([X, Y]))
NAMED_TASKS = {"double": "2 * x", "loop": "1 + loop"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x ** 2 + knee.pos / 4", -(X**2) + Y / 4),
        (" double * gyro[1]\n + 'odd-name'", 2 * X * Y + X),
        ("x  # don't stop\n + 'odd-name'  # twice", 2 * X),
        ("(0 < x <= 2) - (x > 1)", ((X > 0) & (X <= 2)) * 1.0 - (X > 1)),
        ("max(x, 0, knee.pos - 1.5) * cos(pi)", -np.maximum(np.maximum(X, 0), Y - 1.5)),
        ("near(x, 1, 0.7)", tolerance(X, (1, 1), 0.7)),
        ("above(x, 1, 2)", tolerance(X, (1, np.inf), 2)),
        ("below(x, 0, 2) + between(x, 0, 1, 1)", tolerance(X, (-np.inf, 0), 2) + tolerance(X, (0, 1), 1)),
    ],
)
def test_expression_matches_numpy(text, expected):
    np.testing.assert_allclose(sf.Reward(text, NAMED_TASKS)(SIGNALS), expected, atol=1e-6)


def test_function_reward_reads_signals_by_attribute_and_key():
    np.testing.assert_array_equal(sf.Reward(lambda s: s.x * s.knee.pos + s["odd-name"])(SIGNALS), X * Y + X)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('true')", "not allowed"),
        ("x.__class__", "unknown task or signal"),
        ("[y for y in x]", "not allowed"),
        ("open('f')", "unknown function"),
        ("x ^ 2", "not allowed"),
        ("knee.po", "did you mean 'knee.pos'"),
        ("near(x, 1)", r"near takes \(x, target, margin\)"),
        ("abs(x, x)", "abs takes"),
        ("x +", "cannot read"),
        ("", "cannot read"),
        ("loop", "refers to itself"),
        ("log(x)", "not finite"),
        ("x * 9 ** 9 ** 9", "not finite"),
        ("x * 1" + "0" * 400, "not finite"),
        ("x * 0x" + "f" * 5000, "cannot read"),
        ("-" * 5000 + "x", "nests|cannot read"),
        ("x + " * 5000 + "x", "the limit is 10,000"),
    ],
)
def test_invalid_expression_raises(text, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.Reward(text, NAMED_TASKS)(SIGNALS)


def test_function_reward_with_wrong_shape_raises():
    with pytest.raises(sf.SurefootError, match="one value per state"):
        sf.Reward(lambda s: np.ones(3))(SIGNALS)


def test_named_tasks_are_memoized():
    named_tasks = {"t0": "x"} | {f"t{level}": f"t{level - 1} + t{level - 1}" for level in range(1, 41)}
    np.testing.assert_array_equal(sf.Reward("t40", named_tasks)(SIGNALS), X * 2.0**40)


ATOMS = st.sampled_from(
    ["x", "knee.pos", "double", "loop", "0", "2.5", "1e999", "1j", "None", "True", "'\\d'", "0x" + "f" * 4000]
)
TEMPLATES = [
    *(f"({{}} {operator} {{}})" for operator in [*"+-*/<@", "**", "if 1else"]),
    *(f"{function}({{}}, {{}})" for function in ("min", "hypot", "log")),
    *("near({0}, {1}, {1})", "clip({0}, {1}, {0})", "symlog(-{})", "{}[{}]", "{} # {}"),
]
EXPRESSIONS = st.recursive(
    ATOMS, lambda inner: st.builds(str.format, st.sampled_from(TEMPLATES), inner, inner), max_leaves=5
)
TOKEN_SEQUENCES = st.lists(ATOMS | st.sampled_from([*"+-*<(),.'\n\0", "min("]), max_size=8).map(" ".join)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(EXPRESSIONS | TOKEN_SEQUENCES | st.text(max_size=12))
def test_fuzzed_expression_is_finite_or_raises_surefoot_error(text):
    with warnings.catch_warnings(record=True, action="always") as caught_warnings, suppress(sf.SurefootError):
        assert np.isfinite(sf.Reward(text, NAMED_TASKS)(SIGNALS)).all()
    assert not caught_warnings
