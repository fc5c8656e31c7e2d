"""Reading a table of means: which column is which quantity, and what a vehicle makes of them."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from flapenv.arrays import Floats
from flapenv.calibration import bench
from flapenv.vehicles.vehicle import Vehicle
from flaplog import units
from flaplog.headers import Named, Quantity, Vocabulary
from flaplog.importing import workbooks
from flaplog.importing.columns import listing, locate
from flaplog.importing.mapping import FileOptions
from flaplog.tables import Table
from flaplog.text_tables import read_table

MIN_ROWS, MAX_ROWS = 3, 1000
_SUPPLIES = ("battery voltage", "input voltage", "supply", "battery", "vbat")
_AIRSPEEDS = ("air speed", "wind speed", "tunnel speed", "flow speed", "freestream velocity")
SETTINGS = {
    "frequency": Quantity("Hz", ("f", "flap frequency", "stroke frequency"), implied=True),
    "voltage": Quantity("V", ("volts", "motor voltage"), implied=True),
    "supply_voltage": Quantity("V", _SUPPLIES, implied=True),
    "voltage_amplitude": Quantity("V", ("peak voltage",), implied=True),
    "voltage_pp": Quantity("V", ("peak to peak voltage", "vpp"), implied=True),
    "throttle": Quantity(units.SHARE, ("duty cycle", "duty"), implied=True),
    "wind_x": Quantity("m/s"),
    "airspeed": Quantity("m/s", _AIRSPEEDS),
}
_STROKES = ("angle", "stroke angle", "peak to peak stroke", "stroke pp", "peak to peak amplitude")
QUANTITIES = SETTINGS | {
    "stroke": Quantity("rad", _STROKES),  # from peak to peak
    "amplitude": Quantity("rad", ("stroke amplitude", "flap amplitude")),  # half of that
    "thrust": Quantity("N", ("total thrust", "thrust force")),
    "force_total_x": Quantity("N", ("fx",)),
    "force_total_z": Quantity("N", ("fz", "lift", "total lift", "lift force")),
    "electrical_power": Quantity("W", ("power", "input power", "electric power")),
    "aerodynamic_power": Quantity("W", ("aero power",)),
}
# Where the unit says which voltage it is, as in voltage_Vpp.
_BY_UNIT = {"voltage Vpp": "voltage_pp", "voltage Vp": "voltage_amplitude"}
_COLUMNS = Vocabulary(
    QUANTITIES
    | {name: Quantity(name.split()[1], ("voltage",)) for name in _BY_UNIT}
    | {"stroke_plane": Quantity("rad", ("stroke plane angle",)), "time": Quantity("s", ("t",))},
    fillers={"mean", "average", "avg", "measured", "flapping", "wingbeat", "drive", "in"},
    short={"freq": "frequency"},
)
# A column with one of these words is about a quantity, and is not that quantity.
_ABOUT = {"std", "sd", "sem", "stdev", "error", "err", "uncertainty", "min", "max", "extra"}
_ABOUT |= {"efficiency", "loading", "coefficient", "temperature", "temp", "humidity"}
# With one of these, it may be something that the fit needs.
_HINTS = {"frequency", "freq", "rpm", "voltage", "volts", "throttle", "pwm", "wind", "airspeed"}
_HINTS |= {"speed", "velocity", "stroke", "amplitude", "angle", "thrust", "lift", "force", "power"}
_FITTED_UNITS = ("Hz", "V", "Vpp", "Vp", "m/s", "rad", "N", "W")


def read_means(path: Path, ignore: Collection[str] = ()) -> tuple[dict[str, Floats], list[str]]:
    """Each of the `QUANTITIES` that a file has, in SI units, and what was assumed.

    A column that is not understood, and might matter, raises a ValueError unless it is in `ignore`.
    """
    table = _without(_read(path), ignore)
    named = _COLUMNS.matches(table.names)
    if any(each.quantity == "time" and (each.factor or each.bare) for each in named.values()):
        raise ValueError(
            f"{path} has a time column: `flapenv import` it, and calibrate the dataset"
        )
    if not MIN_ROWS <= len(table.lines) <= MAX_ROWS:
        raise ValueError(f"{path}: give {MIN_ROWS} to {MAX_ROWS:,} rows, not {len(table.lines):,}")
    found: dict[str, Floats] = {}
    assumed: list[str] = []
    unused = list(ignore)
    for column, name in enumerate(table.names):
        if column not in named or named[column].quantity == "time":
            if _might_matter(name) and np.isfinite(table.columns[column]).any():
                raise _question(table, column, "is not understood, and may matter to the fit")
            unused.append(name)
        elif named[column].quantity == "stroke_plane":
            if np.ptp(table.numbers(column)):
                raise _question(table, column, "varies, and a fit has only one stroke plane")
            assumed.append(f"{name} is as in the vehicle's file")
        else:
            quantity = _BY_UNIT.get(named[column].quantity, named[column].quantity)
            if quantity in found:
                raise _question(table, column, f"is a second column of {quantity}")
            found[quantity] = _in_si(table, column, named[column], assumed)
    if unused:
        assumed.append(f"{', '.join(unused)} can be left out")
    return found, assumed


def _read(path: Path) -> Table:
    if path.suffix.lower() in workbooks.WORKBOOKS:
        return next(iter(workbooks.read_sheets(path, FileOptions()).values()))
    return read_table(path)


def _without(table: Table, ignore: Collection[str]) -> Table:
    left_out = {name: locate(table, name) for name in ignore}
    for name, column in left_out.items():
        if column is None:
            raise ValueError(f"{table.source} has no column {name!r} among {listing(table.names)}")
    kept = [k for k in range(len(table.names)) if k not in left_out.values()]
    return replace(
        table,
        names=[table.names[k] for k in kept],
        columns=[table.columns[k] for k in kept],
        texts={new: table.texts[old] for new, old in enumerate(kept) if old in table.texts},
    )


def _might_matter(name: str) -> bool:
    words = set(units.words(name))
    if words & _ABOUT:
        return False
    if words & _HINTS:
        return True
    if words & {"mass", "weight"}:  # whose grams are no force that was measured
        return False
    return any(units.size_in_name(name, si) or units.size(name, si) for si in _FITTED_UNITS)


def _question(table: Table, column: int, fault: str) -> ValueError:
    return ValueError(
        f"{table.where(column)} {fault}. Name it for one of {', '.join(QUANTITIES)}, with its "
        f"unit, or leave it out with --ignore {table.names[column]!r}"
    )


def _in_si(table: Table, column: int, named: Named, assumed: list[str]) -> Floats:
    si = _COLUMNS.quantities[named.quantity].si
    factor = named.factor
    values = table.numbers(column)
    if si == "rad" and named.bare and np.median(values) > math.tau:
        factor = math.pi / 180
        assumed.append(f"{table.names[column]} is in degrees")
    if factor is None:
        raise _question(table, column, f"has no unit that is clear ({units.SPELLINGS[si]})")
    converted = np.asarray(factor * values, float)
    if si == "rad":
        table.angles(column, converted, turns=1)
    if si == units.SHARE and converted.max() > 1:
        raise ValueError(
            f"{table.where(column)} reaches {values.max():g}: give it from 0 to 1, or from 0 to "
            "100 as throttle_pct"
        )
    return converted


def for_vehicle(
    given: dict[str, Floats], vehicle: Vehicle, path: Path
) -> tuple[dict[str, Floats], list[str]]:
    """The same data with one name for each thing, as the bench has it, and what that assumes."""
    given = dict(given)
    assumed = []
    drive = bench.drive_of(vehicle)
    full: Floats | float = vehicle.cranks[0].motor.max_voltage if vehicle.cranks else 0.0
    supply = given.pop("supply_voltage", None)
    if supply is not None:
        if "throttle" in given and vehicle.cranks:
            full = supply
        elif not np.ptp(supply) or given.keys() & {"voltage", "voltage_amplitude", "voltage_pp"}:
            assumed.append("the supply's voltage does not limit the drive")
        elif drive == "crank" and _rises_with(supply, given.get("frequency", supply)):
            given["voltage"] = supply
            assumed.append("the motor gets the supply's whole voltage")
        else:
            raise ValueError(
                f"{path}: the supply's voltage varies, and it is unclear what the drive gets of "
                "it. Add a column of throttle or voltage, or leave that one out with --ignore"
            )
    if drive == "piezo" and "voltage" in given:
        assumed.append("the voltage is from peak to peak")
    renamed = (
        ("airspeed", "wind_x", -1.0),
        ("amplitude", "stroke", 2.0),
        ("thrust", "force_total_x" if vehicle.stroke.speed else "force_total_z", 1.0),
        ("voltage", "voltage_amplitude", 0.5 if drive == "piezo" else 1.0),
        ("voltage_pp", "voltage_amplitude", {"crank": 0.0, "elastomer": 1.0}.get(drive, 0.5)),
        ("throttle", "voltage_amplitude", full),
    )
    for old, new, factor in renamed:
        if old in given:
            if new in given or not np.all(factor):
                raise ValueError(f"{path}: {vehicle.name} cannot take {old} with these columns")
            given[new] = factor * given.pop(old)
    return given, assumed


def _rises_with(values: Floats, other: Floats) -> bool:
    """Whether one column rises with another. A battery's voltage sags as the wings beat faster."""
    return bool((values - values.mean()) @ (other - other.mean()) > 0)
