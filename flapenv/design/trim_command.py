"""Find a vehicle's level periodic flight, with its power and its stability."""

import argparse
import math
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vehicle = parser.add_mutually_exclusive_group()
    vehicle.add_argument("name", nargs="?", metavar="VEHICLE", help="a preset or a TOML file")
    vehicle.add_argument("--vehicle", help="the same, spelled as in the other commands")
    speed = "in m/s; 0 hovers (default: the vehicle's stroke.speed)"
    parser.add_argument("--speed", type=float, help=speed)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from flapenv.engine.trim import trim

    flight = trim(args.name or args.vehicle or "ornithopter", args.speed)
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
    copied = ("speed", "stroke", "body_pitch", "aerodynamic_power", "servo_power", "peak_torque")
    result = {name: getattr(flight, name) for name in (*copied, "residual", "stable")}
    return {
        "vehicle": flight.vehicle.name,
        **result,
        "action": flight.action.tolist(),
        "modes": modes,
    }


def describe(result: dict[str, Any]) -> str:
    angles = {**result["stroke"], "body_pitch (nose up)": result["body_pitch"]}
    doing = f"flies level at {result['speed']:g} m/s" if result["speed"] else "hovers"
    lines = [f"{result['vehicle']} {doing}, beating at {angles.pop('frequency'):.4g} Hz."]
    lines += [f"  {name:<22}{math.degrees(angle):7.2f} degrees" for name, angle in angles.items()]
    torques = ", ".join(f"{name} {torque:.3g}" for name, torque in result["peak_torque"].items())
    lines += [
        f"Power: {result['aerodynamic_power']:.3g} W into the air, {result['servo_power']:.3g} W "
        f"from the servos. Peak torque: {torques} N m.",
        f"Open loop it is {'stable' if result['stable'] else 'unstable'}. Floquet modes:",
    ]
    for mode in result["modes"]:
        rate = mode["growth_rate"]
        factor = math.hypot(*mode["multiplier"])
        line = f"  {mode['motion']:<13}{mode['kind']:<22}x{factor:.3f} a beat, "
        line += (
            f"{'doubles' if rate > 0 else 'halves'} in {math.log(2) / (abs(rate) or 1e-99):.3g} s"
        )
        lines.append(line + (f", at {mode['frequency_hz']:.3g} Hz" if mode["frequency_hz"] else ""))
    return "\n".join(lines)
