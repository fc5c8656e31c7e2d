"""A table of mean thrust, power or stroke, against frequency or voltage."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flapenv.arrays import Floats
from flapenv.calibration import bench, evidence
from flapenv.calibration.evidence import MIN_EFFECT, PARTS, Evidence, Linearised
from flapenv.calibration.unknowns import Trial, present
from flapenv.calibration.verdict import check_sizes
from flapenv.vehicles.vehicle import Vehicle
from flaplog import units
from flaplog.importing import workbooks
from flaplog.importing.mapping import FileOptions
from flaplog.tables import Table, read_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_ROWS, MAX_ROWS = 3, 1000
# Each quantity's unit, and what else its column may be called.
QUANTITIES = {
    "frequency": ("Hz", "f", "freq"),
    "voltage": ("V", "volts"),
    "voltage_amplitude": ("V",),
    "throttle": ("1",),
    "wind_x": ("m/s",),
    "airspeed": ("m/s",),
    "stroke": ("rad", "angle", "stroke_angle"),  # from peak to peak
    "amplitude": ("rad", "stroke_amplitude"),  # half of that
    "thrust": ("N",),
    "force_total_x": ("N", "fx"),
    "force_total_z": ("N", "fz", "lift"),
    "electrical_power": ("W", "power"),
    "aerodynamic_power": ("W",),
}
_SETTINGS: Sequence[str] = [*QUANTITIES][:6]
_OWN_UNITS = {
    "Hz": {"": 1.0, "hz": 1.0, "khz": 1e3, "rpm": 1 / 60},
    "V": {"": 1.0, "v": 1.0, "volt": 1.0, "volts": 1.0, "mv": 1e-3, "kv": 1e3},
    "1": {"": 1.0},
}
_FILLERS = {"mean", "average", "avg", "flapping", "wingbeat", "drive"}
_SPREADS = {"std", "sd", "stdev", "error", "err", "min", "max", "peak", "rms"}


def _quantity(name: str) -> tuple[str, str] | None:
    """The quantity that a column's name begins with, and the rest of the name."""
    words = [word for word in units.words(name) if word not in _FILLERS]
    for count in range(len(words) * (not _SPREADS & {*words}), 0, -1):
        for quantity, (_, *others) in QUANTITIES.items():
            if "_".join(words[:count]) in (quantity, *others):
                return quantity, "".join(words[count:])
    return None


def _read(path: Path) -> tuple[dict[str, Floats], list[str]]:
    """Each quantity in SI units, and what was assumed."""
    table: Table
    if path.suffix.lower() in workbooks.WORKBOOKS:
        table = next(iter(workbooks.read_sheets(path, FileOptions()).values()))
    else:
        table = read_table(path)
    if any(units.words(name)[:1] in (["time"], ["t"]) for name in table.names):
        raise ValueError(
            f"{path} has a time column: `flapenv import` it, and calibrate the dataset"
        )
    if not MIN_ROWS <= len(table.lines) <= MAX_ROWS:
        raise ValueError(f"{path}: give {MIN_ROWS} to {MAX_ROWS:,} rows, not {len(table.lines):,}")
    found, assumed, unused = dict[str, Floats](), [], []
    for k, name in enumerate(table.names):
        if (known := _quantity(name)) is None:
            unused.append(name)
            continue
        (quantity, rest), values = known, table.numbers(k)
        unit = QUANTITIES[quantity][0]
        if unit in _OWN_UNITS:
            size = None if units.is_scaled(name) else _OWN_UNITS[unit].get(rest)
        elif unit == "rad" and not rest and np.median(values) > math.tau:
            size = math.pi / 180
            assumed.append(f"{name} is in degrees")
        else:
            size = units.size_in_name(name, unit)
        if size is None:
            choices = units.SPELLINGS.get(unit, unit)
            raise ValueError(f"{table.where(k)} has no unit that is clear: end it in {choices}")
        if quantity in found:
            raise ValueError(f"{table.where(k)} is a second column of {quantity}: keep one")
        found[quantity] = np.asarray(size * values, float)
        if unit == "rad":
            table.angles(k, found[quantity], turns=1)
    if unused:
        assumed.append(f"{', '.join(unused)} can be left out")
    return found, assumed


class MeansTable(Evidence):
    kind = "table"

    def __init__(self, path: Path, vehicle: Vehicle, loads: Collection[str] | None) -> None:
        given, self.assumed = _read(path)
        drive = bench.drive_of(vehicle)
        self._shown = {name: given[name] for name in _SETTINGS if name in given}
        for old, new, factor in (
            ("airspeed", "wind_x", -1.0),
            ("amplitude", "stroke", 2.0),
            ("thrust", "force_total_x" if vehicle.stroke.speed else "force_total_z", 1.0),
            ("voltage", "voltage_amplitude", 0.5 if drive == "piezo" else 1.0),
            (
                "throttle",
                "voltage_amplitude",
                vehicle.cranks and vehicle.cranks[0].motor.max_voltage,
            ),
        ):
            if old in given:
                if new in given or not factor:
                    raise ValueError(f"{path}: {vehicle.name} cannot take {old} with these columns")
                given[new] = factor * given.pop(old)
        if drive == "piezo" and "voltage" in self._shown:
            self.assumed.append("the voltage is from peak to peak")
        volts = given.pop("voltage_amplitude", None)
        # A crank's frequency follows from its voltage, and a servo's stroke is set.
        hertz = given.get("frequency")
        if drive != "crank" or volts is None:
            given.pop("frequency", None)
        else:
            self._shown.pop("frequency", None)
        swing = given.pop("stroke") / 2 if drive == "servo" and "stroke" in given else None
        self._settings = bench.SetPoints(hertz, volts, swing, given.pop("wind_x", None))
        if not self._shown or not given:
            raise ValueError(
                f"{path} needs a column of frequency or voltage, and one of thrust, power or "
                "stroke, each with its unit: such as frequency_Hz and thrust_gf"
            )
        if any(each is not None and each.min() <= 0 for each in (hertz, volts, swing)):
            raise ValueError(f"{path}: leave out the rows with no frequency, voltage or stroke")
        if odd := [name for name in loads or () if name not in given]:
            raise ValueError(f"{path} has no load {odd[0]!r}: choose from {', '.join(given)}")
        self.names = list(dict.fromkeys(loads or given))
        if "electrical_power" in self.names and not vehicle.tree.form.electric:
            raise ValueError(f"{vehicle.name} needs a motor or a battery to draw electrical power")
        self._assume(vehicle, drive)

        values = np.column_stack([given[name] for name in self.names])
        # Forces share a scale, so that one which is nearly zero does not weigh like the others.
        sizes, forces = np.sqrt(np.mean(values**2, axis=0)), np.char.startswith(self.names, "force")
        self._sizes = np.where(forces, sizes[forces].max(initial=0), sizes)
        if not self._sizes.all():
            raise ValueError(f"{path}: {self.names[self._sizes.argmin()]} is zero in every row")
        self._measured, self.count = values / self._sizes, len(values)
        order = np.lexsort(list(self._shown.values())).argsort()
        self.parts = self._parts = order * min(PARTS, self.count) // self.count
        self._phases = order % PARTS
        self.held_out = evidence.IN_TURN.format(min(PARTS, self.count))
        self.floor = MIN_EFFECT**2 * float(np.square(self._measured).sum())
        self.defaults = ["*.coefficients.lift"] * bool(forces.any())
        # A stroke alone cannot tell the air's drag from the drive's damping.
        self.defaults += ["*.coefficients.drag"] * (self.names != ["stroke"] or drive == "crank")
        self.defaults += bench.drive_parameters(vehicle)
        if "electrical_power" in self.names:
            self.defaults += present(vehicle, ["*.motor.resistance", "*.piezo.capacitance"])
        measured, (model,) = self.compare([Trial(vehicle, {})])
        for k, name in enumerate(self.names):
            if not forces[k] or sizes[k] == self._sizes[k]:
                check_sizes([name], measured[:, [k]], model[:, [k]], self.assumed)

    def _assume(self, vehicle: Vehicle, drive: str) -> None:
        asked = self._settings
        assumed = {
            "the stroke is from peak to peak": "stroke" in self.names,
            "the stroke is the file's": drive == "servo" and asked.amplitude is None,
            "the voltage is the file's": drive in ("motor", "piezo") and asked.voltage is None,
            "the frequency is the file's": drive != "crank" and asked.frequency is None,
            "the balance was zeroed with the robot on it": any("force" in n for n in self.names),
            "the air is still": asked.wind is None,
        }
        self.assumed += [line for line, applies in assumed.items() if applies]

    def compare(self, trials: Sequence[Trial]) -> tuple[Floats, Floats]:
        fields = ("force", "force_body", "angle", "electrical_power", "aerodynamic_power")
        beats = bench.beat([t.vehicle for t in trials], self.count, self._settings, fields)
        series = beats.series
        force = beats.mean(series["force"] + series["force_body"])
        found = {name: beats.mean(series[name]) for name in fields[3:]}
        found |= {"force_total_x": force[..., 0], "force_total_z": force[..., 2]}
        found["stroke"] = np.ptp(series["angle"][..., bench.flap_of(trials[0].vehicle)], axis=0)
        found["frequency"] = beats.frequency
        return self._measured, np.stack([found[n] for n in self.names], axis=2) / self._sizes

    def linearise(self, trials: Sequence[Trial], nudges: Floats, guess: Any) -> Linearised:
        measured, models = self.compare(trials)
        table = evidence.columns(measured - models, nudges)
        products = evidence.grouped(table, self._parts, self._phases)
        return Linearised(products, float(np.square(table[..., -1]).sum()), measured.size)

    def suspects(self) -> str:
        return "the table's units, whether it is of one wing or both, and the vehicle's stroke"

    def draw(self, figure: Figure, measured: Floats, before: Floats, after: Floats) -> str:
        along = max(self._shown, key=lambda name: len(np.unique(self._shown[name])))
        x, others = self._shown[along], [v for name, v in self._shown.items() if name != along]
        curves = np.unique(np.column_stack([0 * x, *others]), axis=0, return_inverse=True)[1]
        for k, axes in enumerate(
            figure.subplots(len(self.names), sharex=True, squeeze=False)[:, 0]
        ):
            unit = QUANTITIES[self.names[k]][0]
            size = self._sizes[k] * (180 / math.pi if unit == "rad" else 1)
            # Rows that share their other settings make a curve, unless few do.
            for curve in np.unique(own := curves * (curves.max() < len(x) / 2)):
                rows = np.flatnonzero(own == curve)
                rows = rows[x[rows].argsort()]
                evidence.overlay(
                    axes, x[rows], *(size * v[rows, k] for v in (measured, before, after))
                )
            axes.set_ylabel(f"{self.names[k]} ({unit.replace('rad', 'degrees')})")
        axes.set_xlabel(f"{along} ({QUANTITIES[along][0]})")
        return "Each row, as a fit to the other parts of the table predicts it."
