"""One step of each kind of controller, and one sample of the stroke generator, on symbols."""

import math
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from flapenv.control.classic import ClassicController
from flapenv.control.law import Design, place_in_beat, regulate
from flapenv.control.observer import ESTIMATED, estimate
from flapenv.embedding.listing import Array, ConstantTable, Listing, variables
from flapenv.engine.batch import Engine
from flapenv.engine.equations.export import with_values
from flapenv.engine.equations.flight import issue
from flapenv.engine.equations.measure import clocks
from flapenv.engine.equations.symbols import SX
from flapenv.envs.core import BatchedEnv

MEMORY, SEEN = "memory", "seen"  # the arrays that flap.c gives the step


class TracedLaw(NamedTuple):
    """One step of a controller, as expressions of its observation and its memory."""

    observed: tuple[str, ...]  # the names of the C's `observation`
    start: Array  # the memory at a reset
    action: Array
    memory: Array  # after the step
    preview: int = 0  # the last so many of `observed` are the reference's coming samples


def classic(listing: Listing, controller: ClassicController, core: BatchedEnv) -> TracedLaw:
    """The classic controller, with its observer if it has one."""
    (group,) = controller.groups
    law, observer = group.law, group.observer
    numbers: dict[str, Any] = {k: v.astype(object) for k, v in law.design._asdict().items()}
    numbers["ripple"] = ConstantTable(listing, law.design.ripple)
    design = Design(**numbers)
    sizes = np.cumsum([law.recent[0].size, law.memory[0].size, len(ESTIMATED)])
    start = (
        np.append(np.zeros(sizes[2]), controller.trim.action) if observer else np.zeros(sizes[1])
    )
    memory = variables(MEMORY, len(start))
    action = np.empty(len(design.action), object)
    recent, own, estimates, last = np.split(memory, sizes)  # views, which the steps write
    seen = variables(SEEN, len(core.observation_names))
    if observer:
        imu = seen
        seen = np.zeros(max(law.columns) + 2, object)
        estimate(observer.change.astype(object), imu, last, estimates, seen)
    recent = recent.reshape(law.recent.shape[1:])
    row: SX  # which the table of the ripple takes as an index
    row, share = place_in_beat(seen, law.columns)
    regulate(design, law.columns, law.beats_per_step, row, share, seen, recent, own, action)
    last[:] = action[: len(last)]
    return TracedLaw(core.observation_names, start, action, memory)


def policy(listing: Listing, network: Any, core: BatchedEnv) -> TracedLaw:
    """A policy. The actions that a loop would show it as issued are its own, so it keeps them."""
    from flapenv.embedding.networks import forward

    issued = core.loop.names()[:-1] if core.loop else ()
    observed = tuple(name for name in core.observation_names if name not in issued)
    start = np.zeros(network.blank(1)["state"].numel() + len(issued))
    memory = variables(MEMORY, len(start))
    past, state = np.split(memory, [len(issued)])
    if core.loop:
        start[: len(issued)] = np.resize(core.loop.idle[0], len(issued))
    values = np.append(variables(SEEN, len(observed)), past)
    picked = [(*observed, *issued).index(name) for name in network.description.observations]
    action, state = forward(listing, network, values[picked], state)
    return TracedLaw(
        observed, start, action, np.append(np.append(action, past)[: len(past)], state)
    )


def control_model(listing: Listing, network: Any, core: BatchedEnv) -> TracedLaw:
    """A control model. The board keeps what the env tells it in Python: clock and commands."""
    from flapenv.embedding.networks import forward
    from surrogates.stepwise.control import LONG_AGO, QUEUED, WANTED

    step = core.step_samples
    beat = network.description.beat
    count = len(core.observation_names)
    lag = int(core.lands_at[0])
    delay = min(lag, QUEUED - 1)
    preview = lag + WANTED
    kept = delay // step + 1  # past commands, of four angles each
    idle = network.idle().double().numpy().astype(object)
    waiting = np.resize(core.loop.idle[0] if core.loop else idle, 4 * kept)
    start = np.concatenate([[0, lag % beat], waiting, network.blank(1)["state"][0].numpy()])
    (begun, clock), past, state = np.split(variables(MEMORY, len(start)), [2, 2 + 4 * kept])
    seen = variables(SEEN, count + preview)

    back = np.minimum(np.arange(QUEUED)[::-1], delay)
    queued = past.reshape(kept, 4)[back // step]
    for k in range(4):  # on the way to row 0
        queued[back >= lag, k] = _filled(ca.if_else(begun, queued[0, k], idle[k]))
    since_last = ca.if_else(begun, step, LONG_AGO)
    timing = np.concatenate([_filled(math.tau / beat * clock), [delay], _filled(since_last)])
    plan, state = forward(listing, network, seen[:count], queued, seen[-WANTED:], timing, state)
    action = plan[:step].sum(axis=0) / step
    clock = clock + step
    clock -= beat * ca.floor(clock / beat)
    memory = np.concatenate([_filled(1.0), _filled(clock), action, past[:-4], state])
    names = (*core.observation_names, *(f"reference_{1 + k}_samples_on" for k in range(preview)))
    return TracedLaw(names, start, action, memory, preview)


def _filled(value: SX) -> Array:
    array = np.empty(1, object)
    array[0] = value
    return array


def stroke(engine: Engine) -> tuple[dict[str, SX], SX]:
    """What the engine's own kernel assigns in one sample, and the stroke's phase in radians."""
    actions = ca.vertcat(*variables("action", len(engine.action_names)))
    given = {"running": 1, "phase": ca.SX.sym("state->phase")}
    given["action"] = ca.fmin(ca.fmax(actions, -1), 1)
    for name in ("angle", "rate"):  # of the joints, only the first crank is read
        given[name] = ca.repmat(ca.SX.sym(f"state->crank_{name}"), len(engine.rows_of(name)))
    s = with_values(engine, given)
    issued = issue(s, engine.action)
    results = {f"command[{k}]": v for k, v in enumerate(issued["command"].elements())}
    return results | {"state->phase": issued["phase"]}, clocks(s)["stroke_phase"]
