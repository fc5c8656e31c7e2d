"""From a controller's name or folder to a folder of C."""

import itertools
from os import PathLike
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from flapenv import checks, controllers, naming
from flapenv.control import flying
from flapenv.control.classic import ClassicController
from flapenv.embedding import laws, sizes
from flapenv.embedding.listing import Listing, constants, literal, text
from flapenv.envs.core import Core
from flapenv.envs.single import FlapEnv
from flapenv.learned.shipped import CONTROL_MODELS, MODELS, POLICIES, locate
from flapenv.make import TaskLike, build, find_task, task_id
from flapenv.reports.folders import result_folder, to_json
from flapenv.tasks.signals import SignalTask
from flaplog.files import new_folder

TEMPLATES = Path(__file__).with_name("c")
TEST_STEPS, TEST_SAMPLES = 100, 240
_NAMES = ("classic", "inverse", *POLICIES, *CONTROL_MODELS.values())
_LISTS = ("observation", "action", "command")
_WORLD = ("engine", "aero", "surrogate", "scene", "loop")  # of which the C knows nothing


def embed(
    controller: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    task: TaskLike | None = None,
    gain: float | None = None,
    delay_ms: float | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Write C99 for "classic", "inverse", a policy or a control model, to the new folder `out`.

    `task` and `keywords`, which are those of `gym.make`, give the env that it is to fly. By default
    that is a model's own, or hover. `gain` is the classic controller's. `delay_ms` tells a control
    model how long after an observation its command acts. The result has the operations of each
    function, and the bytes on a Cortex-M4F if `arm-none-eabi-gcc` is installed.
    """
    folder, chosen = result_folder(out, "flapenv-embed"), None if task is None else task_id(task)
    if "loop" in keywords:
        raise ValueError("embed takes no loop: a control model takes delay_ms")
    network, listing = _network(controller, chosen), Listing()
    kind = "classic" if network is None else network.description.kind
    if delay_ms is not None and kind != "control":
        raise ValueError(f"{controller} takes no delay_ms, which is for a control model")
    core = _core(network, chosen, delay_ms, naming.given_keywords(keywords))
    source = MODELS / str(controller) if controller in CONTROL_MODELS.values() else controller
    options = {} if gain is None else {"gain": gain}
    pilot = controllers.controller(source, FlapEnv(core), **options)
    core.reset(core.everyone, np.zeros(1, np.int64))
    if isinstance(pilot, ClassicController):
        law = laws.classic(listing, pilot, core)
    else:
        law = (laws.policy if kind == "policy" else laws.control_model)(listing, network, core)
    files, result = _sources(listing, law, core)
    files["vectors.h"] = _vectors(law, pilot, core)
    with new_folder(folder) as draft:
        for name, content in files.items():
            (draft / name).write_text(content, "ascii")
        floats = len(law.start) + 3 + sum(len(result[f"{each}_names"]) for each in _LISTS)
        result |= {"cortex_m4f": sizes.cortex_m4f(draft / "flap.c", floats), "gain": gain}
        result = {"out": str(folder), "controller": str(controller), "kind": kind} | result
        (draft / "embed.json").write_text(to_json(result))
    return result


def _network(controller: str | PathLike[str], task: TaskLike | None) -> Any:
    """None for the classic controller."""
    if controller == "classic":
        return None
    if controller == "inverse":
        called = find_task(task or "FlapKAD-v0")[1]
        controller = CONTROL_MODELS[checks.one_of("task for inverse", called, CONTROL_MODELS)]
    folder = locate("controller to embed", controller, _NAMES)
    import surrogates
    from surrogates.stepwise.control import ControlNetwork
    from surrogates.stepwise.policy import PolicyNetwork

    if not isinstance(network := surrogates.load_any(folder), ControlNetwork | PolicyNetwork):
        raise ValueError(f"{controller} is neither a policy nor a control model")
    return network


def _core(network: Any, task: TaskLike | None, delay_ms: float | None, given: Any) -> Core:
    """The env in which the test vectors are flown. Each of its steps issues a command."""
    if network is None:
        return build(task or "FlapHover-v0", 1, **{"wind": True, "sensors": True} | given)
    about = network.description
    keywords = {name: value for name, value in (about.config or {}).items() if name not in _WORLD}
    keywords |= {"vehicle": about.vehicle, "sample_rate": 1 / about.sample_period}
    stored = keywords.pop("id", None)
    if about.kind == "control":
        stored = about.env
        if delay_ms is not None:
            delay = checks.non_negative("delay_ms", delay_ms)
            keywords["loop"] = {"actuator_delay_ms": delay, "observed_actions": 0}
    else:
        step = about.step_samples * about.sample_period
        keywords["control_rate"] = 1 / step
        if issued := sum(name.startswith("issued_") for name in about.observations):
            count = issued // len(about.actions)
            keywords["loop"] = {"sensor_delay_ms": 1000 * step, "observed_actions": count}
    return build(task or str(stored), 1, **keywords | given)


def _sources(listing: Listing, law: laws.Law, core: Core) -> tuple[dict[str, str], dict[str, Any]]:
    engine, (stroke, phase) = core.engine, laws.stroke(core.engine)
    results = {f"action[{k}]": value for k, value in enumerate(law.action)}
    results |= {f"{laws.MEMORY}[{k}]": value for k, value in enumerate(law.memory)}
    bodies = {"act": results, "stroke": stroke, "phase": {"const float radians": phase}}
    written = {name: listing.body(each) for name, each in bodies.items()}
    channels = {channel.row: (name, channel) for name, channel in engine.layout.channels.items()}
    commands = [channels[row] for row in engine.rows_of("command")]
    names = {"observation": law.observed, "action": engine.action_names}
    names["command"] = tuple(name for name, _ in commands)
    units = [channel.field.unit for _, channel in commands]
    fields: dict[str, Any] = {name: code for name, (code, _) in written.items()} | {
        "definitions": "\n".join([constants("memory_at_reset", law.start), *listing.definitions]),
        "memory": len(law.start),
        "first_phase": literal(engine.get("phase")[0]),
        "cranked": int(engine.layout.form.pacer is not None),
        "control_hz": literal(1 / core.dt),
        "sample_hz": literal(engine.sample_rate),
        "served": len(core.runner.observation_names) + law.preview,
        "preview": law.preview,
        "vehicle": text(engine.vehicles[0].name),
        "task": text(core.config["id"]),
        "command_units": ", ".join(map(text, units)),
    }
    for each, listed in names.items():
        rows = (f"    /* {k:3} */ {text(name)}, \\" for k, name in enumerate(listed))
        fields |= {f"{each}s": len(listed), f"{each}_names": "\n".join(rows)}
    files = {f.name: Template(f.read_text()).substitute(fields) for f in TEMPLATES.glob("*.[ch]")}
    return files, {
        "task": core.config["id"],
        "vehicle": engine.vehicles[0].name,
        "control_rate": 1 / core.dt,
        "sample_rate": engine.sample_rate,
        "preview": law.preview,
        "operations": {"step": written["act"][1], "stroke": written["stroke"][1]},
        **{f"{each}_names": list(listed) for each, listed in names.items()},
        "command_units": units,
    }


def _vectors(law: laws.Law, pilot: Any, core: Core) -> str:
    """What Python's controller saw and did in a flight, and what the engine then commanded."""
    engine, task, pacer = core.engine, core.task, core.engine.layout.form.pacer or 0
    crank = [engine.rows_of(name)[pacer] for name in ("angle", "rate")]
    rows = [*engine.rows_of("action"), *engine.rows_of("command"), *crank]
    engine.keep_rows(np.zeros(1, np.int64), TEST_STEPS * core.step_samples + 1, rows)
    count, observations, actions = len(law.observed) - law.preview, list[Any](), list[Any]()
    columns = [core.observation_names.index(name) for name in law.observed[:count]]

    def act(seen: Any) -> Any:
        action = pilot(seen)
        if core.lands_at[0] < core.sample_limit or not actions:  # the board knows of no end
            coming = task.coming(engine.clock, law.preview) if isinstance(task, SignalTask) else ()
            observations.append(np.append(seen[0, columns], coming))
            actions.append(action[0])
        return action

    list(itertools.islice(flying.steps(core, act, 0), TEST_STEPS))
    samples = min(TEST_SAMPLES, int(engine.clock[0]))
    flown, before = engine.rows[0, 1 : samples + 1], engine.rows[0, :samples]
    applied, commands = np.split(flown[:, :-2], [len(engine.action_names)], axis=1)
    arrays: dict[str, Any] = {"test_observations": observations, "test_actions": actions}
    arrays |= {"test_applied": applied, "test_cranks": before[:, -2:], "test_commands": commands}
    head = "/* From a flight in Python, a row after another. `check.c` shows how to use them. */\n"
    head += f"#define TEST_STEPS {len(actions)}\n#define TEST_SAMPLES {samples}\n"
    return "\n".join([head, *(constants(name, values) for name, values in arrays.items())])
