"""Reward expressions: arithmetic over signals, interpreted from a syntax tree and never passed to `eval`."""

import ast
import functools
import inspect
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError, check_choice, make_unknown_name_error
from surefoot.common.signals import Signals

MAX_EXPRESSION_LENGTH = 10_000
MAX_DEPTH = 100
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|#.*""")

Value = Any  # an array, or a scalar that broadcasts against one


# These four are named as in the expression language.
def between(x: Value, low: Value, high: Value, margin: Value) -> Value:
    """Return 1 inside [low, high] and a Gaussian outside it, which is 0.1 at the distance `margin`."""
    distance = (x - np.clip(x, low, high)) / margin
    return np.exp(np.float32(np.log(0.1)) * distance * distance)


def near(x: Value, target: Value, margin: Value) -> Value:
    """Return a Gaussian that is 1 at `target`, and 0.1 at the distance `margin`."""
    return between(x, target, target, margin)


def above(x: Value, low: Value, margin: Value) -> Value:
    """Return 1 for x >= `low`, and a Gaussian below it that is 0.1 at the distance `margin`."""
    return between(x, low, np.inf, margin)


def below(x: Value, high: Value, margin: Value) -> Value:
    """Return 1 for x <= `high`, and a Gaussian above it that is 0.1 at the distance `margin`."""
    return between(x, -np.inf, high, margin)


def _wrap_unary(function: np.ufunc) -> Callable[[Value], Value]:
    return lambda x: function(x)  # a bare ufunc would take a second argument as its output array


SQUASH_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "asinh": _wrap_unary(np.arcsinh),
    "symlog": lambda x: np.sign(x) * np.log1p(np.abs(x)),
}
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "near": near,
    "above": above,
    "below": below,
    "between": between,
    "clip": lambda x, low, high: np.clip(x, low, high),
    "min": lambda a, b, *rest: functools.reduce(np.minimum, (a, b, *rest)),
    "max": lambda a, b, *rest: functools.reduce(np.maximum, (a, b, *rest)),
    "hypot": lambda a, b, *rest: functools.reduce(np.hypot, (a, b, *rest)),
    **SQUASH_FUNCTIONS,
    **{name: _wrap_unary(getattr(np, name)) for name in ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos")},
}
OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


def evaluate_expression(text: str, signals: Signals, named_tasks: Mapping[str, str]) -> Value:
    """Return the value of `text`, in which a name is a signal, a command, `pi`, or one of `named_tasks`."""
    cache: dict[str, Value] = {}

    def resolve_name(name: str, depth: int) -> Value:
        if name in signals.columns or name in signals.commands:
            return signals[name]
        if name == "pi":
            return np.pi
        if name not in named_tasks:
            raise _make_undefined_name_error(name, [*signals.commands, *named_tasks, *signals.columns])
        if name not in cache:
            cache[name] = evaluate_node(_parse_expression(named_tasks[name]), depth + 1)
        return cache[name]

    def evaluate_node(node: ast.expr, depth: int) -> Value:
        if depth > MAX_DEPTH:
            raise SurefootError(
                f"the reward nests more than {MAX_DEPTH} levels deep, or a task refers to itself"
            )

        def evaluate_children(*nodes: ast.expr) -> list[Value]:
            return [evaluate_node(child, depth + 1) for child in nodes]

        match node:
            case _ if (name := _get_name(node)) is not None:
                return resolve_name(name, depth)
            case ast.Constant(value=int(number) | float(number)):
                return float(number) if number <= sys.float_info.max else np.inf
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return OPERATORS[type(op)](*evaluate_children(operand))
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return OPERATORS[type(op)](*evaluate_children(left, right))
            case ast.Compare(left, ops, comparators) if all(type(op) in OPERATORS for op in ops):
                terms = evaluate_children(left, *comparators)
                comparisons = (OPERATORS[type(op)](*terms[index : index + 2]) for index, op in enumerate(ops))
                return functools.reduce(np.multiply, comparisons, 1.0)
            case ast.Call(ast.Name(name), arguments, []):
                check_choice("function", name, FUNCTIONS)
                return _call_function(name, evaluate_children(*arguments))
        raise SurefootError(
            f"{ast.unparse(node)!r} is not allowed in a reward; use signals, numbers, + - * / ** < > "
            f"and the functions {', '.join(FUNCTIONS)}"
        )

    try:
        with np.errstate(all="ignore"):  # `Reward` rejects non-finite values
            return evaluate_node(_parse_expression(text), 0)
    except RecursionError as error:
        raise _make_depth_error() from error


def _make_depth_error() -> SurefootError:
    return SurefootError(f"the reward nests more than {MAX_DEPTH} levels deep")


def find_names(text: str, named_tasks: Mapping[str, str]) -> set[str]:
    """Return the names that `text` reads, directly or through `named_tasks`."""
    return {name for node in _iterate_nodes(text, named_tasks) if (name := _get_name(node))}


def find_compared_names(text: str, named_tasks: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the names (a, b) of each `near(a, b, margin)` and `a - b` in `text` and the tasks it reads."""
    for node in _iterate_nodes(text, named_tasks):
        match node:
            case ast.Call(ast.Name("near"), [left, right, _]) | ast.BinOp(left, ast.Sub(), right):
                if (left_name := _get_name(left)) and (right_name := _get_name(right)):
                    yield left_name, right_name


@functools.lru_cache(maxsize=4096)  # `ast.unparse` is slow, and training evaluates a reward at every step
def _get_name(node: ast.AST) -> str | None:
    """Return the signal, command or task that `node` names, or None if it is another kind of node."""
    match node:
        case ast.Constant(value=str(name)):
            return name
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return ast.unparse(node)
    return None


def _iterate_nodes(text: str, named_tasks: Mapping[str, str]) -> Iterator[ast.AST]:
    """Yield the nodes of `text`, breadth first, and once each those of the `named_tasks` that it reads."""
    unvisited_tasks = dict(named_tasks)
    queue: deque[ast.AST] = deque([_parse_expression(text)])
    while queue:
        node = queue.popleft()
        yield node
        try:
            name = _get_name(node)
        except RecursionError as error:
            raise _make_depth_error() from error
        if name is None:
            queue += node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        elif name in unvisited_tasks:
            queue.append(_parse_expression(unvisited_tasks.pop(name)))


def _make_undefined_name_error(name: str, valid_names: list[str]) -> SurefootError:
    error = make_unknown_name_error("task or signal", name, valid_names)
    if not name.isidentifier():
        return error
    declaration = format_argument(f"commands={{{name!r}: (low, high)}}", flag=f"--command {name}=LOW..HIGH")
    return SurefootError(f"{error}; or make it a command, with {declaration}")


@functools.lru_cache(maxsize=256)
def _parse_expression(text: str) -> ast.expr:
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise SurefootError(
            f"the reward has {len(text):,} characters; the limit is {MAX_EXPRESSION_LENGTH:,}"
        )
    # Comments are removed before the lines are joined, or the first would comment out the later lines.
    single_line = " ".join(_QUOTED_OR_COMMENT.sub(r"\1", line) for line in text.splitlines()).strip()
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's SyntaxWarnings do not apply
            tree = ast.parse(single_line, mode="eval").body
        ast.dump(tree)  # raises on an integer with too many digits to show in a message
        return tree
    except RecursionError as error:
        raise _make_depth_error() from error
    except (SyntaxError, ValueError, MemoryError) as error:
        raise SurefootError(
            f"cannot read the reward {text[:80]!r}: {getattr(error, 'msg', error)}"
        ) from error


def _call_function(name: str, arguments: list[Value]) -> Value:
    """Call `FUNCTIONS[name]`, and report a wrong number of arguments with its signature."""
    signature = inspect.signature(FUNCTIONS[name])
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise SurefootError(f"{name} takes ({', '.join(signature.parameters)}): {error}") from error
    return FUNCTIONS[name](*arguments)
