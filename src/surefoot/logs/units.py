"""The units that a column map or a header can specify, and their conversion factors to SI units."""

import math
import re

TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_POSITION_UNITS = {"rad": 1.0, "deg": math.pi / 180, "rev": math.tau, "m": 1.0, "cm": 1e-2, "mm": 1e-3}
UNITS = {
    **_POSITION_UNITS,
    **{f"{unit}/s": factor for unit, factor in _POSITION_UNITS.items()},
    "rpm": math.tau / 60,
    "N": 1.0,
    "Nm": 1.0,
    "m/s^2": 1.0,
    "g": 9.80665,
}
# Percentages of a joint's range, with the value at the center of the range and the half width.
RANGE_UNITS = {"-100..100": (0.0, 100.0), "0..100": (50.0, 50.0)}

_SPELLINGS = {
    "s": ["sec", "secs", "second", "seconds"],
    "ms": ["msec", "msecs", "millis", "millisec", "millisecond", "milliseconds"],
    "us": [
        "\N{GREEK SMALL LETTER MU}s",
        "usec",
        "usecs",
        "micros",
        "microsec",
        "microsecond",
        "microseconds",
    ],
    "ns": ["nsec", "nsecs", "nanos", "nanosec", "nanosecond", "nanoseconds"],
    "rad": ["radian", "radians"],
    "deg": ["°", "degree", "degrees"],
    "rad/s": ["rad/sec"],
    "deg/s": ["°/s", "deg/sec", "dps"],
    "Nm": ["nm", "n m", "n*m", "n.m", "n-m", "n·m"],
    "m/s^2": ["m/s2", "m/s²", "m/s/s"],
}
_CANONICAL_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings}
_CANONICAL_UNITS |= {unit.casefold(): unit for unit in (*TIME_UNITS, *UNITS)}


def normalize_unit(spelling: str) -> str:
    """Return the canonical name of a unit, or `spelling` if it is unknown."""
    return _CANONICAL_UNITS.get(spelling.casefold(), spelling)


def split_unit(header: str) -> tuple[str, str | None]:
    """Return the name and the unit in `knee.pos (deg)` or `knee.pos [DEG]`, else `header` and None."""
    if match := re.fullmatch(r"(.+?) ?[(\[]([^()\[\]]+)[)\]]", header):
        unit = normalize_unit(match[2])
        is_grams = unit == "g" and "acc" not in header.lower()
        if unit in UNITS and not is_grams and match[2] != "nm":
            return match[1], unit
    return header, None
