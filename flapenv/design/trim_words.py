"""The result of `flapenv trim` in sentences and tables, for the terminal and the page."""

import math
from typing import Any

from flapenv.engine.trim import Course, flight_in_words

# What each unit of a stroke is multiplied by, and then called.
SHOWN_UNITS = {"rad": (180 / math.pi, "degrees"), "V": (1, "V"), "1": (100, "%"), "Hz": (1, "Hz")}
_TOTALS = {
    "aerodynamic_power": "power into the air (W)",
    "servo_power": "power from the drives (W)",
    "electrical_power": "electrical power (W)",
    "endurance": "endurance (s)",
}
_OF_A_GLIDE = {"speed": "speed (m/s)", "sink_rate": "sink rate (m/s)"}


def loads_name(result: dict[str, Any]) -> str:
    """What supplied the loads."""
    return str(result.get("aero") or result.get("surrogate") or "blade elements")


def sentences(result: dict[str, Any]) -> list[str]:
    """What it does, its power, its limits, and last its stability."""
    doing = flight_in_words(Course(*(result[name] for name in Course._fields)), "s")
    where = f" in {loads_name(result)}" if "blade_elements" in result else ""
    swings = "".join(
        f" Its {name} swings from {math.degrees(low):.0f} to {math.degrees(high):.0f} degrees."
        for name, (low, high) in result["swing"].items()
    )
    if "sink_rate" in result:
        found = [_glide(result, where), _torques(result)]
    else:
        frequency = result["stroke"]["frequency"]
        found = [
            f"{result['vehicle']} {doing}{where}, beating at {frequency:.4g} Hz.{swings}",
            f"{_power(result)}. {_torques(result)}",
        ]
    found.append(f"Limits reached: {'; '.join(result['limits']) or 'none'}.")
    if "cannot_fly" in result.get("blade_elements", {}):
        found.append(f"By the blade elements, {result['blade_elements']['cannot_fly']}.")
    if result["modes"] is not None:
        return [*found, f"Open loop it is {'stable' if result['stable'] else 'unstable'}."]
    if "surrogate" in result:
        unknown = (
            "Its modes are unknown: a load model cannot tell them where a wing strikes a stop."
        )
        return [*found, unknown]
    return [
        *found,
        f"The intervals are of 95%, from the scatter of {result['beats']} wingbeats. They leave "
        "out the aerodynamics' own error, such as that of a coarse grid.",
        "Its modes were not computed. For those, train a load model and give it as --surrogate.",
    ]


def _power(result: dict[str, Any]) -> str:
    words = (
        f"Power: {result['aerodynamic_power']:.3g} W into the air, "
        f"{result['servo_power']:.3g} W from the drives"
    )
    if "electrical_power" in result:
        words += f", {result['electrical_power']:.3g} W electrical"
    if "endurance" in result:
        words += f", which the battery gives for {result['endurance'] / 60:.3g} minutes"
    if result.get("unusable_charge"):
        words += (
            f". With {result['unusable_charge']:.0%} of the charge left, its voltage is then too "
            "low for this flight"
        )
    return words


def _torques(result: dict[str, Any]) -> str:
    peaks = result["peak_torque"]
    noise = 1e-9 * max(peaks.values(), default=0)  # on a joint that symmetry leaves unloaded
    torques = ", ".join(f"{name} {peak * (peak > noise):.3g}" for name, peak in peaks.items())
    return f"Peak torque: {torques} N m."


def _glide(result: dict[str, Any], where: str) -> str:
    words = f"{result['vehicle']} glides{where} at {result['speed']:.3g} m/s"
    if turn_rate := result["turn_rate"]:
        words += f", turning {'left' if turn_rate > 0 else 'right'} at {abs(turn_rate):g} rad/s"
    words += f", and sinks at {result['sink_rate']:.3g} m/s."
    if result["glide_ratio"] is None:
        return words
    return f"{words} Its glide ratio is {result['glide_ratio']:.3g}."


def stroke_lines(result: dict[str, Any]) -> list[str]:
    """The stroke and the body's attitude, a line each."""
    stroke = {name: value for name, value in result["stroke"].items() if name != "frequency"}
    stroke["body_pitch (nose up)"] = result["body_pitch"]
    if result["bank"] or result["sideslip"]:
        stroke |= {"bank (to the right)": result["bank"], "nose left of course": result["sideslip"]}
    lines = []
    for name, value in stroke.items():
        factor, unit = SHOWN_UNITS[result["stroke_units"].get(name, "rad")]
        lines.append(f"  {name:<26}{factor * value:z7.2f} {unit}")
    return lines


def comparison(result: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """A table of the flight, with any uncertainty, beside that of the blade elements."""
    uncertainty = result.get("uncertainty", {})
    own, other = _values(result), _values(result["blade_elements"])
    units = result["stroke_units"] | {"body_pitch": "rad"}
    if result["bank"] or result["sideslip"]:
        units |= {"bank": "rad", "sideslip": "rad"}

    def row(label: str, name: str, factor: float, style: str) -> list[str]:
        shown = format(factor * own[name], style)
        if name in uncertainty:
            shown += f" +- {factor * uncertainty[name]:{'.2f' if name in units else '.2g'}}"
        beside = other.get(name, other.get(name.removesuffix("_left").removesuffix("_right")))
        return [label, shown, "-" if beside is None else format(factor * beside, style)]

    totals = _OF_A_GLIDE if "sink_rate" in result else _TOTALS
    rows = [row(label, name, 1, ".4g") for name, label in totals.items() if name in result]
    for name, unit in units.items():
        factor, word = SHOWN_UNITS[unit]
        rows.append(row(f"{name} ({word})", name, factor, "z.2f"))
    return ["", loads_name(result), "blade elements"], rows


def _values(figures: dict[str, Any]) -> dict[str, Any]:
    return dict(figures | figures.get("stroke", {}))


def mode_lines(modes: list[dict[str, Any]]) -> list[str]:
    """The modes, a line each."""
    lines = []
    for mode in modes:
        rate = mode["growth_rate"]
        factor = math.hypot(*mode["multiplier"])
        seconds = math.log(2) / (abs(rate) or 1e-99)
        line = f"  {mode['motion']:<13}{mode['kind']:<22}x{factor:.3f} a beat, "
        line += f"{'doubles' if rate > 0 else 'halves'} in {seconds:.3g} s"
        lines.append(line + (f", at {mode['frequency_hz']:.3g} Hz" if mode["frequency_hz"] else ""))
    return lines
