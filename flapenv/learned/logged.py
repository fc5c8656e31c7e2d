"""Fly a model of a real robot's logs. The engine integrates, and the model gives accelerations."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flapenv import checks
from flapenv.arrays import Mask
from flapenv.compiler.library import fingerprint
from flapenv.engine.batch import Engine
from flapenv.engine.ends import End
from flapenv.engine.fields import BODY_FIELDS, Field, Role
from flapenv.engine.programs import Programs
from flapenv.engine.stepper import FINISH, MOVE, SENSE
from flapenv.envs.loop.runner import common_period
from flapenv.envs.loop.settings import Loop
from flapenv.learned.standing_in import StandIn
from flapenv.tasks.base import Task
from flapenv.tasks.flight import Hover
from flapenv.tasks.signals import SignalTask
from flapenv.vehicles.placeholder import placeholder
from surrogates.logged import model as formula
from surrogates.logged.logs import GRAVITY
from surrogates.logged.model import LoggedDynamics

KNOWN = (*BODY_FIELDS, "specific_force")
SAMPLE_RATE_HZ = 1000  # at least, so that delays are resolved to a millisecond
# Commands may stray for this long, in which the body hardly moves. A tenth of the time that they
# spend inside their bounds is earned back. Both are our choice.
GRACE_S, EARNED = 0.06, 0.1


def check_task(model: LoggedDynamics, source: str, task: type[Task]) -> None:
    if issubclass(task, SignalTask):
        raise ValueError(f"{source} knows no wings: it flies hover, cruise, track or your own task")
    if issubclass(task, Hover) and (speed := model.description.vehicle["speed"]):
        raise ValueError(f"{source} has seen flight at {speed:.2g} m/s, and nothing near a hover")


def settings(
    model: LoggedDynamics, source: str, given: Mapping[str, Any], loops: Sequence[Loop]
) -> dict[str, Any]:
    """By default an env steps at the period of its loops, or else at the rate of the logs."""
    if given["action"] not in (None, "angles"):
        commands = ", ".join(model.description.commands)
        raise ValueError(f"{source} takes the logged commands ({commands}): give it no action=")
    logged, sample_rate = 1 / model.description.sample_period, given["sample_rate"]
    if sample_rate is None:
        sample_rate = logged * math.ceil(SAMPLE_RATE_HZ / logged - 1e-6)
    elif checks.positive("sample_rate", sample_rate) < SAMPLE_RATE_HZ / 4:
        raise ValueError(f"{source} needs a sample_rate of {SAMPLE_RATE_HZ / 4:g} Hz or more")
    if (control_rate := given["control_rate"]) is None:
        period = common_period(loops, sample_rate) or max(1, round(sample_rate / logged))
        control_rate = sample_rate / period
    return {"action": "angles", "sample_rate": sample_rate, "control_rate": control_rate}


class LoggedFlight(StandIn):
    """Ends a flight as `out_of_range` where its motion or its commands leave the logged bounds."""

    def __init__(self, engine: Engine, model: LoggedDynamics, source: str, guarded: bool) -> None:
        if any(design != placeholder(model.description.vehicle) for design in engine.designs):
            raise ValueError(f"{source} was learned from flight logs: give it no vehicle=")
        own, period = model.numbers, engine.sample_period
        # In the logs a velocity is a difference of rows, and so half a row old.
        lags = np.r_[[model.description.period / 2] * 6, own["lags"]]
        parameters = {
            "shares": -np.expm1(-period / lags),
            "trim": np.array(model.description.vehicle["trim"]),
            **{name: own[name] for name in ("weights", "mean_commands", "directions", "bounds")},
        }
        fields = [Field(f"logged_{n}", Role.PARAMETER, v.size) for n, v in parameters.items()]
        fields += [Field("felt", Role.SCRATCH, len(lags)), Field("strayed", Role.SCRATCH)]
        engine.attach(_Tracer(), fields)
        for name, values in parameters.items():
            engine.set(f"logged_{name}", values.ravel().squeeze())
        engine.define(issue=("respond", "rates"), rates=("accelerate",), measure=())
        judged = FINISH.index("account") + 1
        finish = (*FINISH[:judged], *["bound"] * guarded, *FINISH[judged:])
        engine.define(sample=(*MOVE, *SENSE, *finish, "REPEAT"))
        super().__init__(engine, KNOWN)
        # These are the placeholder's, and not the robot's.
        joints = {n for n, each in engine.layout.channels.items() if each.field.name == "command"}
        self.absent |= {"command", *joints}
        engine.layout = self.hide(engine.layout)

    def start(self, engine: Engine, mask: Mask) -> None:
        engine.run(("IF_RUNNING", "take_up", "issue"))

    def advance(self, engine: Engine, samples: int) -> None:
        engine.run(("sample",), samples)


class _Tracer:
    """`felt` is the velocity through the air, the spin and the commands, each behind its lag."""

    def __repr__(self) -> str:
        return f"logged flight {fingerprint(__file__, formula.__file__)}"

    def __call__(self, s: Any) -> Programs:
        import casadi as ca

        from flapenv.compiler.arrays import symbols
        from flapenv.engine.equations.kinematics import body_to_world
        from flapenv.engine.equations.symbols import only_running, stacked, where

        def matrix(column: Any, rows: int) -> Any:
            return ca.reshape(column, -1, rows).T

        def in_body_axes(felt: Any) -> tuple[Any, Any, Any]:
            return to_world.T @ felt[:3], felt[3:6], felt[6:] - s.logged_mean_commands

        count, to_world = s.logged_trim.numel(), body_to_world(s.attitude)
        motion = ca.vertcat(s.velocity - s.wind, s.angular_velocity)
        felt = s.felt + s.logged_shares * (ca.vertcat(motion, s.action[:count]) - s.felt)
        held = ca.vertcat(felt[:6], (felt[6:] + s.felt[6:]) / 2)  # through the coming sample
        terms = formula.terms(*(symbols(part, (1, -1)) for part in in_body_axes(held)))
        response = matrix(s.logged_weights, 6) @ stacked(terms[0])

        velocity, spin, commands = in_body_axes(s.felt)
        watched = ca.vertcat(velocity, spin, matrix(s.logged_directions, count).T @ commands)
        low, high = ca.vertsplit(s.logged_bounds, 6 + count)
        within = ca.logic_and(watched >= low, watched <= high)
        change = ca.if_else(ca.logic_all(within[6:]), -EARNED, 1) * s.sample_period
        strayed = ca.fmax(s.strayed + change, 0)
        end = where(
            ca.logic_all(ca.vertcat(within[:6], strayed < GRACE_S)), s.end, End.OUT_OF_RANGE.value
        )
        trimmed = ca.vertcat(s.logged_trim, ca.SX(s.action.numel() - count, 1))
        started = {"felt": [motion, s.logged_trim], "action": trimmed, "strayed": 0}
        responding = {"specific_force": response[:3], "angular_acceleration": response[3:]}
        return {
            "take_up": only_running(s, started),
            "respond": {"substep": 0, **only_running(s, {"felt": felt, **responding})},
            "accelerate": {
                "acceleration": to_world @ s.specific_force + GRAVITY,
                "joint_acceleration": 0,
            },
            "bound": only_running(s, {"end": end, "strayed": strayed}),
        }
