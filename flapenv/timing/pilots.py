"""Build a study's envs and controllers, and time a controller on this machine."""

import time
import timeit
from collections.abc import Sequence

import numpy as np

from flapenv import naming
from flapenv.control.flying import commands
from flapenv.control.protocol import Controller
from flapenv.controllers import controller, with_predictor
from flapenv.envs.loop.settings import Loop
from flapenv.make import VectorEnv
from flapenv.timing.study import Pilot, Point, Study

TRACE_LENGTH, WARM_UP = 200, 20


def make_env(study: Study, pilot: Pilot, loops: Sequence[Loop]) -> VectorEnv:
    keywords = study.env | pilot.env
    if reserved := {"loop", "task", "num_envs", "render_mode", "autoreset_mode"} & keywords.keys():
        raise ValueError(f"a study sets {reserved.pop()} itself: take it out of env")
    if keywords.get("control_rate") is None:
        # One step for every point, so that a sweep of the period changes the period alone.
        keywords["control_rate"] = 1 / VectorEnv(study.task, 1, loop=study.loop, **keywords).dt
    return VectorEnv(study.task, len(loops), loop=loops, **keywords)


def in_whole_steps(study: Study) -> Study:
    """With each swept period moved to the nearest whole number of env steps."""
    step_ms = 1000 * make_env(study, next(iter(study.controllers.values())), [study.loop]).dt
    periods = [round(max(1, round(ms / step_ms)) * step_ms, 3) for ms in study.sweep.period_ms]
    return study.model_copy(update={"sweep": study.sweep.replace(period_ms=periods)})


def make_pilot(pilot: Pilot, env: VectorEnv) -> Controller:
    source = pilot.source
    made = (
        naming.call("controller", getattr(source, "__name__", ""), source, env, **pilot.options)
        if callable(source)
        else controller(source, env, **pilot.options)
    )
    if not pilot.predictor:
        return made
    return with_predictor(made, env, None if pilot.predictor is True else pilot.predictor)


def measure_compute(study: Study, pilot: Pilot) -> tuple[list[float], float | None]:
    """Milliseconds from observation to command, for one vehicle; and of the bare forward pass.

    A predictor's work grows with the delay, so this flies the middle of the swept delays.
    """
    point = Point(float(np.median(study.sweep.delay_ms)))
    env = make_env(study, pilot, [study.loop_at(pilot, point)])
    made, core = make_pilot(pilot, env), env.core
    bare = getattr(made, "forward_pass", None)
    core.reset(core.everyone, np.zeros(1, np.int64))
    whole = []
    for _ in range(WARM_UP + TRACE_LENGTH):
        began = time.perf_counter()
        sent = commands(core, made)
        whole.append(time.perf_counter() - began)
        core.step(sent)
        if core.ended[0]:
            core.reset(core.everyone)
            getattr(made, "reset", list)()
    passes = timeit.repeat(bare, number=1, repeat=TRACE_LENGTH) if bare else []
    trace = (1000 * np.array(whole[WARM_UP:])).round(4).tolist()
    return trace, 1000 * float(np.median(passes)) if passes else None
