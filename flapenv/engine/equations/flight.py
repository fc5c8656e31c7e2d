"""The kernels of a flight, which `engine/schedule.py` puts in order. Only running lanes change."""

import math

import casadi as ca

from flapenv.engine.ends import End
from flapenv.engine.equations.drives import commands, linkages
from flapenv.engine.equations.dynamics import derivatives, rates
from flapenv.engine.equations.measure import clocks, measure
from flapenv.engine.equations.symbols import SX, Symbols, only_running, stacked, where
from flapenv.engine.fields import FIELDS, Role
from flapenv.engine.kernels import Kernels
from flapenv.engine.schedule import RETRY_PARTS
from flapenv.vehicles.topology import ACTION_MODES

DIVERGED_SPEEDS = 100  # nominal tip speeds, and at least 1,000 m/s
OVERRUN = 2.0  # rad past a stop: no sound flight comes near
# rad: a step's error in the rates, times its length. The presets' own strokes stay under half.
ROUGH = 0.5
_AVERAGED = [field.name for field in FIELDS if field.averaged]


def kernels(s: Symbols) -> Kernels:
    return {
        "restart": _restart(s),
        "begin": _begin(s),
        **{f"issue_{mode}": issue(s, mode) for mode in ACTION_MODES},
        "hold": {"substep": 0},
        "rates": rates(s),
        **_runge_kutta(s),
        "tick": _tick(s),
        "link_up": _link_up(s),
        "clocks": clocks(s),
        "measure": only_running(s, measure(s)),
        "launch": only_running(s, {f"mean_{name}": s.column(name) for name in _AVERAGED}),
        "account": account(s),
    }


def _restart(s: Symbols) -> dict[str, SX]:
    """At the origin, level and at rest, with the wings settled at the end of the stroke."""
    places = s.layout.places.values()
    cleared = {
        p.field.name: ca.SX(len(p.rows), 1)
        for p in places
        if p.field.role in (Role.STATE, Role.HIDDEN) and p.rows
    }
    start = {
        "attitude": [1, 0, 0, 0],
        "phase": s.beat / 4,
        "wind": s.mean_wind,
        "angle": s.settled_angle,
        "rate": s.settled_rate,
        "charge": ca.SX.ones(s.charge.numel()),
        "set_point": s.settled_command,
        "command": s.settled_command,
    }
    return only_running(s, cleared | start)


def _link_up(s: Symbols) -> dict[str, SX]:
    """Put each follower where its leader holds it."""
    angles, rates = s.angle.elements(), s.rate.elements()
    for k, linkage in linkages(s).items():
        angles[k], rates[k] = linkage.angle, linkage.rate
    return only_running(s, {"angle": angles, "rate": rates})


def _tick(s: Symbols) -> dict[str, SX]:
    angles = s.angle.elements()
    for k in s.topology.cranks:
        angles[k] -= s.running * math.tau * ca.floor(angles[k] / math.tau)
    wrapped = {"angle": angles} if s.topology.cranks else {}
    return {"set_point": s.command, "clock": s.clock + s.running, **wrapped}


def _begin(s: Symbols) -> dict[str, SX]:
    """A new env step."""
    previous = where(s.end, s.previous_action, s.action)
    totals = {f"total_{name}": 0 for name in _AVERAGED}
    cleared = dict.fromkeys(("flown", "mean_error", "mean_square_error"), 0)
    return {**cleared, "previous_action": previous, **totals}


def issue(s: Symbols, mode: str) -> dict[str, SX]:
    """Each drive's command for the end of this sample, and the ramp to it."""
    phase = s.phase
    if (pacer := s.topology.pacer) is not None:
        ahead = s.angle[pacer] + s.sample_period * s.rate[pacer]
        phase = where(s.running, s.beat / math.tau * ahead, phase)
    elif mode == "wingbeat":
        phase += s.running * (1 + s.frequency_authority * s.topology.pace(s.action.elements()))
        phase -= ca.if_else(phase >= s.beat, s.beat, 0)
    command = where(s.running, commands(s, mode, math.tau / s.beat * phase), s.command)
    ramp = 1 / s.sample_period * (command - s.command)
    return {"phase": phase, "command": command, "set_point": s.command, "ramp": ramp, "substep": 0}


def _runge_kutta(s: Symbols) -> Kernels:
    """The classical fourth-order step. Before each stage, `rates` must be of the present state.

    The last stage flags a rough step. `back_up` undoes that, for parts that begin with `part_0`.
    """
    step = ca.if_else(s.substep < s.substeps, s.sample_period / s.substeps * s.running, 0)
    first, last = {"step": step, "substep": s.substep + 1}, {}
    part: dict[str, SX] = {}
    second: dict[str, SX] = {}
    third: dict[str, SX] = {}
    back = {
        "step": s.flag * s.step * (1 / RETRY_PARTS),
        "retries": s.retries + s.flag,
        "position_carry": where(s.flag, 0, s.position_carry),
    }
    for name, rate in derivatives(s).items():
        now, start, total = (s.column(f"{stage}{name}") for stage in ("", "start_", "sum_"))
        first |= {f"start_{name}": now, f"sum_{name}": rate, name: now + step / 2 * rate}
        part |= {f"start_{name}": now, f"sum_{name}": rate, name: now + s.step / 2 * rate}
        second |= {f"sum_{name}": total + 2 * rate, name: start + s.step / 2 * rate}
        third |= {f"sum_{name}": total + 2 * rate, name: start + s.step * rate}
        last[name] = start + s.step * (1 / 6) * (total + rate)
        back[name] = where(s.flag, start, now)

    # The third stage has left a second-order result, whose distance tells the step's error.
    gaps = ca.vertcat(*(last[name] - s.column(name) for name in ("rate", "angular_velocity")))
    moving, start = s.step > 0, s.start_position
    smooth = s.step * s.step * ca.sumsqr(gaps) <= ROUGH**2  # which NaN is not
    last["flag"] = ca.logic_and(moving, ca.logic_not(smooth))
    # Kahan's sum: far from the origin, single precision would round away a good part of each step.
    change = s.step * (1 / 6) * (s.sum_position + s.velocity) - s.position_carry
    last["position"] = where(moving, start + change, start)
    last["position_carry"] = where(moving, (last["position"] - start) - change, s.position_carry)
    # One Newton step towards unit length: no step takes it far from there.
    last["attitude"] *= ca.if_else(moving, 1.5 - ca.sumsqr(last["attitude"]) / 2, 1)
    stages = {"stage_0": first, "stage_1": second, "stage_2": third, "stage_3": last}
    return stages | {"back_up": back, "part_0": part}


def account(s: Symbols) -> dict[str, SX]:
    """Add the finished sample to the step's means, and end the episodes that have met a limit."""
    flown, means = s.flown + s.running, {}
    for name in _AVERAGED:
        total = means[f"total_{name}"] = s.column(f"total_{name}") + s.column(name)
        means[f"mean_{name}"] = total / flown

    # Every comparison is false for NaN, which therefore counts as diverged.
    motion = ca.sum1(ca.fabs(ca.vertcat(s.velocity, s.flow_speed)))
    tests = [motion < ca.fmax(DIVERGED_SPEEDS * s.tip_speed, 1000)]
    tests.append(ca.fabs(s.cz[0]) + ca.fabs(s.cz[1]) < 1e6)
    tests.append(ca.sum1(ca.fabs(ca.vertcat(s.angular_velocity, s.rate))) < 1e9)
    tests.append(s.failed == 0)
    for k, joint in enumerate(s.topology.joints):
        if joint.stops:
            low, high = s.limits[k].elements()
            tests.append(ca.fabs(s.angle[k] - (high + low) / 2) < (high - low) / 2 + OVERRUN)
    end = ca.if_else(s.clock >= s.sample_limit, End.TIME_LIMIT.value, 0)
    if s.topology.battery:  # by Kahan's sum, since a sample takes a millionth of the charge
        used = s.sample_period / s.battery[0][3] * s.electrical_power / s.supply + s.charge_carry
        left = s.charge - used
        means |= {"charge": left, "charge_carry": (left - s.charge) + used}
        end = ca.if_else(left <= 0, End.BATTERY_EMPTY.value, end)
    end = ca.if_else(s.position[2] < s.ground, End.GROUND.value, end)
    end = ca.if_else(ca.logic_all(stacked(tests)), end, End.DIVERGED.value)
    return {"flown": flown, **only_running(s, means | {"end": end})}
