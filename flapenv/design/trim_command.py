"""Find a vehicle's steady periodic flight, with its power, its limits and its stability."""

import argparse
import math
from typing import Any

_COPIED = (
    *("speed", "climb", "turn_rate", "stroke", "stroke_units", "body_pitch", "bank", "sideslip"),
    *("aerodynamic_power", "servo_power", "peak_torque", "swing", "limits", "residual", "stable"),
)
_SHOWN = {"rad": (180 / math.pi, "degrees"), "V": (1, "V"), "1": (100, "%")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vehicle = parser.add_mutually_exclusive_group()
    vehicle.add_argument("name", nargs="?", metavar="VEHICLE", help="a preset or a TOML file")
    vehicle.add_argument("--vehicle", help="the same, spelled as in the other commands")
    speed = "in m/s; 0 hovers (default: the vehicle's stroke.speed)"
    parser.add_argument("--speed", type=float, help=speed)
    add = parser.add_argument
    add("--climb", type=float, default=0.0, help="in m/s; below 0 it descends")
    add("--turn-rate", type=float, default=0.0, help="in rad/s, to the left")
    goal = "the stroke nearest to the nominal one (default), or that of least power"
    add("--objective", choices=("nominal", "power"), default="nominal", help=goal)
    add("--out", metavar="DIR", help="a new folder for a page that draws the stroke and its modes")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from flapenv.engine.trim import trim
    from flapenv.reports.folders import result_folder, to_json
    from flaplog.files import new_folder

    folder = None if args.out is None else result_folder(args.out, "trim")
    options = {"climb": args.climb, "turn_rate": args.turn_rate, "objective": args.objective}
    flight = trim(args.name or args.vehicle or "ornithopter", args.speed, **options)
    modes = [
        {
            "motion": mode.motion,
            "kind": mode.kind,
            "growth_rate": mode.eigenvalue.real,
            "frequency_hz": mode.eigenvalue.imag / (2 * math.pi),
            "multiplier": [mode.multiplier.real, mode.multiplier.imag],
        }
        for mode in flight.modes
    ]
    result = {
        "vehicle": flight.vehicle.name,
        "objective": args.objective,
        **{name: getattr(flight, name) for name in _COPIED},
        **{
            name: getattr(flight, name)
            for name in ("electrical_power", "endurance")
            if getattr(flight, name) is not None
        },
        "action": flight.action.tolist(),
        "action_names": flight.linear.action_names,
        "modes": modes,
    }
    if folder is not None:
        from flapenv.design.trim_page import page

        with new_folder(folder) as draft:
            page(flight, _sentences(result)).write(draft / "report.html")
            (draft / "trim.json").write_text(to_json(result), encoding="utf-8")
        result["report"] = str(folder / "report.html")
    return result


def _sentences(result: dict[str, Any]) -> list[str]:
    from flapenv.engine.trim import Course, flight_in_words

    doing = flight_in_words(Course(*(result[name] for name in Course._fields)), "s")
    torques = ", ".join(f"{name} {torque:.3g}" for name, torque in result["peak_torque"].items())
    drawn = (
        f", {result['electrical_power']:.3g} W electrical" if "electrical_power" in result else ""
    )
    if "endurance" in result:
        drawn += f", which the battery gives for {result['endurance'] / 60:.3g} minutes"
    swings = "".join(
        f" Its {name} swings from {math.degrees(low):.0f} to {math.degrees(high):.0f} degrees."
        for name, (low, high) in result["swing"].items()
    )
    return [
        f"{result['vehicle']} {doing}, beating at {result['stroke']['frequency']:.4g} Hz.{swings}",
        f"Power: {result['aerodynamic_power']:.3g} W into the air, {result['servo_power']:.3g} W "
        f"from the drives{drawn}. Peak torque: {torques} N m.",
        f"Limits reached: {'; '.join(result['limits']) or 'none'}.",
        f"Open loop it is {'stable' if result['stable'] else 'unstable'}.",
    ]


def describe(result: dict[str, Any]) -> str:
    stroke, units = dict(result["stroke"]), result["stroke_units"]
    del stroke["frequency"]
    stroke["body_pitch (nose up)"] = result["body_pitch"]
    if result["bank"] or result["sideslip"]:
        stroke |= {"bank (to the right)": result["bank"], "nose left of course": result["sideslip"]}
    first, *sentences = _sentences(result)
    lines = []
    for name, value in stroke.items():
        factor, unit = _SHOWN[units.get(name, "rad")]
        lines.append(f"  {name:<26}{factor * value:7.2f} {unit}")
    lines += [*sentences[:-1], f"{sentences[-1]} Floquet modes:"]
    for mode in result["modes"]:
        rate = mode["growth_rate"]
        factor = math.hypot(*mode["multiplier"])
        line = f"  {mode['motion']:<13}{mode['kind']:<22}x{factor:.3f} a beat, "
        line += (
            f"{'doubles' if rate > 0 else 'halves'} in {math.log(2) / (abs(rate) or 1e-99):.3g} s"
        )
        lines.append(line + (f", at {mode['frequency_hz']:.3g} Hz" if mode["frequency_hz"] else ""))
    return "\n".join(
        [first, *lines, *([f"Wrote {result['report']}"] if "report" in result else [])]
    )
