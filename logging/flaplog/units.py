"""Units as people write them in column names."""

import math
import re

# Each spelling's size in seconds, or in radians.
TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "\u03bcs", "usec", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanosecond", "nanoseconds"), 1e-9),
}
ANGLE_UNITS = {
    **dict.fromkeys(("rad", "rads", "radian", "radians"), 1.0),
    **dict.fromkeys(("deg", "degs", "degree", "degrees", "°"), math.pi / 180),
}
_FORCE = {"n": 1.0, "newton": 1.0, "newtons": 1.0, "mn": 1e-3, "un": 1e-6, "\u03bcn": 1e-6}
_FORCE |= {"gf": 9.80665e-3, "kgf": 9.80665, "lbf": 4.4482216152605, "ozf": 4.4482216152605 / 16}
_LENGTH = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "inch": 0.0254, "ft": 0.3048}


def _per_second(units: dict[str, float]) -> dict[str, float]:
    return {unit + per: size for unit, size in units.items() for per in ("s", "ps", "pers", "s1")}


# By a channel's SI unit. The words of a compound unit are run together: "N m" is "nm".
UNITS = {
    "s": TIME_UNITS,
    "rad": ANGLE_UNITS,
    "rad/s": _per_second(ANGLE_UNITS) | {"dps": math.pi / 180, "rpm": math.pi / 30},
    "m": _LENGTH,
    "m/s": _per_second(_LENGTH),
    "m/s2": {unit + per: size for unit, size in _LENGTH.items() for per in ("s2", "s²", "ps2")}
    | {"g": 9.80665},
    "N": _FORCE,
    "N m": {f + m: _FORCE[f] * _LENGTH[m] for f in _FORCE for m in _LENGTH}
    | {f"{f}in": _FORCE[f] * _LENGTH["inch"] for f in ("lbf", "ozf")},
    "Pa": {"pa": 1.0, "hpa": 100.0, "kpa": 1e3},
    "W": {"w": 1.0, "mw": 1e-3, "uw": 1e-6, "\u03bcw": 1e-6},
    "1": {"": 1.0, "1": 1.0},
}
SPELLINGS = {
    "s": "s, ms, us, ns",
    "rad": "deg, rad",
    "rad/s": "deg/s, rad/s, rpm",
    "m": "m, cm, mm, inch, ft",
    "m/s": "m/s, cm/s, mm/s, ft/s",
    "m/s2": "m/s2, g",
    "N": "N, mN, uN, gf, kgf, lbf, ozf",
    "N m": "N m, N mm, mN m, lbf in, or another force and length",
    "Pa": "Pa, hPa, kPa",
    "W": "W, mW, uW",
    "1": "no unit",
}


def factor(parts: list[str], si: str) -> float | None:
    """The size, in the SI unit `si`, of the unit that these words spell."""
    if len(parts) > 1 and si in ("s", "rad"):  # "rad s" is not "rads"
        return None
    return UNITS[si].get("".join(parts))


def words(name: str) -> list[str]:
    """A column name's words: "Flap left (°)", "flap_left_°" and "flapLeft°" give the same."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).replace("º", "°")
    return re.findall(r"[^\W_]+|°", name.casefold())


def is_unit(cell: str) -> bool:
    """Whether a cell could stand in a row of units under the header."""
    parts = words(cell)
    known = bool(parts) and any(factor(parts, si) for si in UNITS)
    return known or re.fullmatch(r"\(.*\)|\[.*\]|[A-Z%-]", cell) is not None


def with_unit(name: str, unit: str) -> str:
    """A column's name, with the unit from the row under it unless the name has it already."""
    parts = words(unit)
    return name if not parts or words(name)[-len(parts) :] == parts else f"{name} {unit}"
