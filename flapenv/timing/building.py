"""Build a study's envs and controllers, and time a controller on this machine."""

import time
import timeit
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from flapenv import costs, naming
from flapenv.control.flying import commands
from flapenv.control.protocol import Controller
from flapenv.controllers import controller, with_predictor
from flapenv.envs.loop.settings import Loop
from flapenv.make import VectorEnv
from flapenv.timing.study import ControllerSettings, Point, Study

TRACE_LENGTH = 200
WARM_UP_STEPS = 20
MEASURING_SECONDS = 10.0  # of CPU, for the physics around a controller that is being timed
_RESERVED = {"loop", "task", "num_envs", "render_mode", "autoreset_mode"}


class ComputeTimes(NamedTuple):
    """One vehicle's controller on this machine, in milliseconds."""

    trace_ms: list[float]  # from each observation to its command
    forward_ms: float | None  # the bare forward pass, if it has one


def make_env(study: Study, settings: ControllerSettings, loops: Sequence[Loop]) -> VectorEnv:
    """An env with one vehicle in each of these loops."""
    keywords = study.env | settings.env
    reserved = _RESERVED & keywords.keys()
    if reserved:
        raise ValueError(f"a study sets {reserved.pop()} itself: take it out of env")
    if keywords.get("control_rate") is None:
        # One step for every point, so that a sweep of the period changes the period alone.
        keywords["control_rate"] = 1 / VectorEnv(study.task, 1, loop=study.loop, **keywords).dt
    return VectorEnv(study.task, len(loops), loop=loops, **keywords)


def in_whole_steps(study: Study) -> Study:
    """The study with each swept period moved to the nearest whole number of env steps.

    One that becomes the loop's own period is left out, since it would fly the same flights again.
    """
    first = next(iter(study.controllers.values()))
    step_ms = 1000 * make_env(study, first, [study.loop]).dt
    own = round((study.loop.period_ms or step_ms) / step_ms)
    steps = [max(1, round(ms / step_ms)) for ms in study.sweep.period_ms]
    periods = [round(count * step_ms, 3) for count in steps if count != own]
    return study.model_copy(update={"sweep": study.sweep.replace(period_ms=periods)})


def make_controller(settings: ControllerSettings, env: VectorEnv) -> Controller:
    source = settings.source
    if callable(source):
        name = getattr(source, "__name__", "")
        made: Controller = naming.call("controller", name, source, env, **settings.options)
    else:
        made = controller(source, env, **settings.options)
    if not settings.predictor:
        return made
    return with_predictor(made, env, None if settings.predictor is True else settings.predictor)


def measure_compute(
    study: Study, settings: ControllerSettings, clock: Callable[[], float] = time.perf_counter
) -> ComputeTimes:
    """Time a controller while it flies one vehicle.

    A predictor's work grows with the delay, so this flies the middle of the swept delays.
    """
    loop = study.loop_at(settings, Point(float(np.median(study.sweep.delay_ms))))
    env = make_env(study, settings, [loop])
    steps = WARM_UP_STEPS + TRACE_LENGTH
    beats = steps * env.dt * env.vehicle.stroke.frequency
    if beats * costs.beat_cost(env.core) > MEASURING_SECONDS:  # its time is the same in any air
        env = make_env(study, settings.with_env(aero="blade-element"), [loop])
    core = env.core
    made = make_controller(settings, env)
    core.reset(core.everyone, np.zeros(1, np.int64))
    seconds = []
    for _ in range(steps):
        began = clock()
        sent = commands(core, made)
        seconds.append(clock() - began)
        core.step(sent)
        if core.ended[0]:
            core.reset(core.everyone)
            if hasattr(made, "reset"):
                made.reset()
    trace_ms = (1000 * np.array(seconds[WARM_UP_STEPS:])).round(4).tolist()
    if not hasattr(made, "forward_pass"):
        return ComputeTimes(trace_ms, None)
    passes = timeit.repeat(made.forward_pass, number=1, repeat=TRACE_LENGTH)
    return ComputeTimes(trace_ms, 1000 * float(np.median(passes)))
