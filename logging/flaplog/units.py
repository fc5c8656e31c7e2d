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


def words(name: str) -> list[str]:
    """A column name's words: "Flap left (°)", "flap_left_°" and "flapLeft°" give the same."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).replace("º", "°")
    return re.findall(r"[^\W_]+|°", name.casefold())


def is_unit(cell: str) -> bool:
    """Whether a cell could stand in a row of units under the header."""
    parts = words(cell)
    known = len(parts) == 1 and parts[0] in TIME_UNITS | ANGLE_UNITS
    return known or re.fullmatch(r"\(.*\)|\[.*\]|[A-Z%-]|Nm|Pa|[mc]?m(/s)?", cell) is not None


def with_unit(name: str, unit: str) -> str:
    """A column's name, with the unit from the row under it unless the name has it already."""
    return name if words(unit) in ([], words(name)[-1:]) else f"{name} {unit}"
