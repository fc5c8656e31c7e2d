"""A recorded series of flap and twist angles, to replay in the simulator."""

from os import PathLike

import numpy as np
from numpy.typing import NDArray

from flaplog.channels import ANGLES
from flaplog.tables import Table, read_table, warn
from flaplog.units import ANGLE_UNITS, TIME_UNITS, words

_SYNONYMS = {"t": "time", "timestamp": "time", "l": "left", "r": "right", "cmd": "command"}
_FILLERS = {"angle", "wing", "in"}
_EXPECTED = (
    "expected time_s (or _ms), and flap_deg and twist_deg (or _rad), "
    "or those for each side, as in flap_left_deg"
)

Series = NDArray[np.float64]


def read_commands(path: str | PathLike[str]) -> tuple[Series, dict[str, Series]]:
    """Seconds since the first row, and the four wing angles in radians.

    An angle given without a side is mirrored: flap_right = -flap_left, twist_right = twist_left.
    """
    table = read_table(path)
    clock = _find(table, {"time"}, TIME_UNITS)
    if clock is None:
        raise _missing(table, "time")
    angles: dict[str, Series] = {}
    for joint, mirror in (("flap", -1.0), ("twist", 1.0)):
        both, left, right = (_angle(table, {joint, *side}) for side in ((), ("left",), ("right",)))
        if both is not None and left is None and right is None:
            left, right = both, mirror * both
        elif both is not None:
            raise ValueError(f"{table.path} gives {joint} both with and without a side: keep one")
        elif left is None:
            raise _missing(table, joint if right is None else f"{joint}_left")
        elif right is None:
            raise _missing(table, f"{joint}_right")
        angles |= {f"{joint}_left": left, f"{joint}_right": right}
    time = table.clock(clock[0]) * clock[1]

    left, right = angles["flap_left"], angles["flap_right"]
    if np.std(left - right) < 0.1 * np.std(left + right):
        warn(f"{table.path}: one wing rises as the other falls; in mirrored flight right = -left")
    if 0 < max(np.abs(angle).max() for angle in angles.values()) < np.radians(np.pi):
        warn(f"{table.path}: no angle reaches 3.14 degrees; are they radians declared as degrees?")
    return time, {name: angles[name] for name in ANGLES}


def _missing(table: Table, name: str) -> ValueError:
    found = ", ".join(repr(name[:40]) for name in table.names[:20])
    return ValueError(f"{table.path} has no {name} column among {found}: {_EXPECTED}")


def _find(table: Table, wanted: set[str], units: dict[str, float]) -> tuple[int, float] | None:
    """The column named by these words, and its factor to SI."""
    matches = []
    for column, name in enumerate(table.names):
        parts = [_SYNONYMS.get(word, word) for word in words(name) if word not in _FILLERS]
        factor = units.get(parts[-1]) if parts else None
        if set(parts[:-1] if factor else parts) == wanted:
            matches.append((column, factor))
    if len(matches) > 1:
        names = " and ".join(repr(table.names[column]) for column, _ in matches)
        raise ValueError(f"{table.path}: columns {names} give the same quantity: keep one")
    if not matches:
        return None
    column, factor = matches[0]
    if factor is None:
        raise ValueError(f"{table.where(column)}: the name gives no unit; {_EXPECTED}")
    return column, factor


def _angle(table: Table, wanted: set[str]) -> Series | None:
    # A log that holds the commanded and the realized angle is replayed from the commanded one.
    found = _find(table, wanted | {"command"}, ANGLE_UNITS) or _find(table, wanted, ANGLE_UNITS)
    if found is None:
        return None
    column, factor = found
    values = table.numbers(column)
    if len(rows := np.flatnonzero(np.abs(values) * factor > 3.15)):
        fix = "if these are degrees, end the name in _deg" if factor == 1 else "give -180 to 180"
        raise ValueError(
            f"{table.where(column, rows[0])}: {values[rows[0]]:g} is over half a turn; {fix}"
        )
    return values * factor
