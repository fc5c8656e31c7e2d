"""The body's state as twelve numbers, seen from a point that follows a steady climbing turn."""

import casadi as ca

from flapenv.engine.equations.drives import commands
from flapenv.engine.equations.kinematics import body_to_world
from flapenv.engine.equations.measure import clocks
from flapenv.engine.equations.symbols import SX, Symbols
from flapenv.engine.programs import Programs


def programs(s: Symbols) -> Programs:
    """`chart` is the position, velocity, Z-Y-X angles and spin. The course starts along x."""
    parts: list[SX] = [s.chart[k : k + 3] for k in range(0, 12, 3)]
    position, velocity, angles, spin = parts
    (a, b, c), (x, y, z) = ca.cos(angles / 2).elements(), ca.sin(angles / 2).elements()
    attitude = [a * b * c + x * y * z, x * b * c - a * y * z, a * y * c + x * b * z]
    attitude.append(a * b * z - x * y * c)

    speed, climb, turn_rate = s.course.elements()
    time, turn_rate = s.clock * s.sample_period, turn_rate + 1e-30  # a line is a wide circle
    sin, cos = ca.sin(turn_rate * time), ca.cos(turn_rate * time)
    along = ca.blockcat([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    gone = ca.vertcat(speed / turn_rate * sin, speed / turn_rate * (1 - cos), climb * time)
    axes = along @ body_to_world(s.attitude)
    seen = [
        ca.atan2(axes[2, 1], axes[2, 2]),
        -ca.asin(axes[2, 0]),
        ca.atan2(axes[1, 0], axes[0, 0]),
    ]
    return {
        "enter": {
            "position": position,
            "velocity": velocity,
            "attitude": attitude,
            "angular_velocity": spin,
            # As if the action had been in force on the way here.
            **dict.fromkeys(
                ("command", "set_point"), commands(s, "wingbeat", clocks(s)["stroke_phase"])
            ),
        },
        "leave": {
            "chart": [along @ (s.position - gone), along @ s.velocity, seen, s.angular_velocity]
        },
    }
