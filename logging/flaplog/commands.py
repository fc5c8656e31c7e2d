"""A recorded series of flap and twist angles, to replay in the simulator."""

from os import PathLike

import numpy as np
from numpy.typing import NDArray

from flaplog.channels import ANGLES
from flaplog.naming import COLUMNS, refuse_radians_as_degrees, refuse_seesaw
from flaplog.stamps import without_repeats
from flaplog.tables import Table
from flaplog.text_tables import read_table

_EXPECTED = (
    "expected time_s (or _ms), and flap_deg and twist_deg (or _rad), "
    "or those for each side, as in flap_left_deg"
)

Series = NDArray[np.float64]


def read_commands(
    path: str | PathLike[str], flap: str | None = None
) -> tuple[Series, dict[str, Series]]:
    """Read a text file of wing angles, as seconds since the first row and four angles in radians.

    Every column names its unit: s, ms, us or ns, and deg or rad. `Flap (deg)`, `flapDeg` and a row
    of units under the header all work. An angle given without a side is mirrored: flap_right =
    -flap_left, twist_right = twist_left. Otherwise both sides are needed. A column such as
    `flap_left_command_deg` takes precedence, and other columns are ignored.

    `flap` is "unmirrored" if both flap angles are positive upwards, or "mirrored" if the right one
    is positive downwards, as ours is. Without it, wings that rise and fall in turn are refused.
    """
    if flap not in (None, "mirrored", "unmirrored"):
        raise ValueError(f'flap must be "mirrored" or "unmirrored", not {flap!r}')
    table = read_table(path)
    clock = COLUMNS.find(table, "time")
    if clock is None:
        raise _missing(table, "time")
    readings = [column for column in COLUMNS.matches(table.names) if column != clock[0]]
    table, _ = without_repeats(table, clock[0], readings)
    angles: dict[str, Series] = {}
    in_degrees: list[Series] = []

    def read(channel: str) -> Series | None:
        # A log that holds the commanded and the realized angle is replayed from the commanded one.
        found = COLUMNS.find(table, f"{channel}_command") or COLUMNS.find(table, channel)
        if found is None:
            return None
        column, factor = found
        values = table.angles(column, table.numbers(column) * factor).astype(np.float64, copy=False)
        if np.isclose(factor, np.radians(1)):
            in_degrees.append(values)
        return -values if (channel, flap) == ("flap_right", "unmirrored") else values

    for joint, mirror in (("flap", -1.0), ("twist", 1.0)):
        both, left, right = (read(joint + side) for side in ("", "_left", "_right"))
        if both is not None and left is None and right is None:
            left, right = both, mirror * both
        elif both is not None:
            raise ValueError(f"{path} gives {joint} both with and without a side: keep one")
        elif left is None:
            raise _missing(table, joint if right is None else f"{joint}_left")
        elif right is None:
            raise _missing(table, f"{joint}_right")
        angles |= {f"{joint}_left": left, f"{joint}_right": right}
    time = table.clock(clock[0])
    refuse_radians_as_degrees(table.source, in_degrees)
    refuse_seesaw(table.source, angles, flap)
    return (time - time[0]) * clock[1], {name: angles[name] for name in ANGLES}


def _missing(table: Table, name: str) -> ValueError:
    found = ", ".join(repr(name[:40]) for name in table.names[:20])
    return ValueError(f"{table.source} has no {name} column among {found}: {_EXPECTED}")
