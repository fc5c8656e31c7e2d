"""Fly a batch on a dynamics model.

One call of a network gives every sample of its stride. The script still walks through them, so that
queued commands, goals, errors, endings, sensors' histories and recordings are as in the physics.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from flapenv.compiler.library import LANES
from flapenv.engine.batch import Engine
from flapenv.engine.fields import FIELDS, Role
from flapenv.engine.layout import Block, Indices
from flapenv.engine.memory import Routine
from flapenv.engine.stepper import FINISH
from flapenv.jit import Compiled
from flapenv.learned.dynamics import kernels
from flapenv.learned.dynamics.programs import HALVES, Tracer
from flapenv.learned.dynamics.quantities import BODY, EXACT, Quantities
from flapenv.learned.standing_in import StandIn, Use
from surrogates.stepwise.dynamics import SKETCH, WINDOW, DynamicsModel, StrideNetwork

_CLOSE = ("flag_last", "IF_FLAGGED", "answer", "place_all", "answer_means", "place_means", "END_IF")
_STORE = FINISH.index("advance_history")
_WHOLE = ("answer", "flag_running", "place_all")
# What a task may judge at each sample without needing the whole state there.
_POSE = {*BODY[:2], "goal", *(field.name for field in FIELDS if field.role is Role.SETTING)}


def quantities_for(model: DynamicsModel, engine: Engine, span: int) -> Quantities:
    about, symmetric = model.description, engine.vehicles[0].tree.symmetric
    return Quantities(engine.layout, span, about.traits, about.gusts, symmetric)


class LearnedDynamics(StandIn):
    def __init__(self, engine: Engine, model: DynamicsModel, use: Use) -> None:
        step, spans = int(engine.get("step_samples")[0]), model.description.strides
        span = max(s.span for s in spans if step % s.span == 0)
        span = span if engine.action == "wingbeat" else 1
        own, network = quantities_for(model, engine, span), model.network(span)
        shape = (own.input_halves.shape[1], own.output_halves.shape[1])
        if (own.outputs, *shape) != (
            model.description.quantities,
            network.stride.inputs,
            network.stride.outputs,
        ):
            raise ValueError("this model was made for other quantities than these: train it again")
        tracer = Tracer(own, network.given, network.size, SKETCH)
        engine.attach(tracer, tracer.fields(2 * network.width))
        super().__init__(engine, [*own.outputs, *EXACT, "force"])
        engine.set("unguarded", not use.guarded)
        _bind(engine, own, network)
        self.span, self._history = span, None if network.history is None else network
        self._windows = np.zeros((2, engine.size * bool(self._history), WINDOW, shape[0]), "f4")

        form, gusty = engine.layout.form, use.gusts
        engine.define(place_all=("place", *("link_up",) * bool(form.followers), "place_flow"))
        gather = (*("foresee_wind",) * gusty, "gather", "normalise")
        tick = ("tick", *("recall_wind",) * gusty)
        if span == 1:
            self._ask = ("NEXT_SAMPLE", "flag_running", "keep_start", "dequeue", "issue", *gather)
            self._whole = self._brief = ("think", "guard", *tick, *_WHOLE, *FINISH)
        else:
            ask = ("keep_start", "foresee_actions", *gather)
            self._ask = ("NEXT_SAMPLE", "flag_first", "IF_FLAGGED", *ask, "END_IF")
            begin = ("IF_FLAGGED", "think", "guard", "END_IF", "dequeue", "issue", *tick)
            finish = (*FINISH[:_STORE], *_CLOSE, *FINISH[_STORE:])
            self._whole = (*begin, *_WHOLE, *finish)
            self._brief = (*begin, "answer_pose", "place_pose", *finish)
            # A battery drains, and a crank sets the phase, at every sample.
            if form.battery or form.cranks or not use.judged <= _POSE:
                self._brief = self._whole
        engine.define(whole_sample=(*self._ask, *self._whole, "REPEAT"))
        engine.define(brief_sample=(*self._ask, *self._brief, "REPEAT"))

    def script(self, engine: Engine, samples: int) -> str | None:
        if self._history is not None:
            return None
        watched = samples == 1 or len(engine.rows) or len(engine.history)
        return "whole_sample" if watched else "brief_sample"

    def advance(self, engine: Engine, samples: int) -> None:
        """With a GRU or a TCN, which Torch runs between the two halves of the script."""
        network, windows = self._history, self._windows
        assert network is not None
        for _ in range(samples):
            engine.set("flag", 0)
            engine.run(self._ask)
            if len(envs := np.flatnonzero(engine.get("flag"))):
                latest = np.stack([engine.get(f"{half}_inputs", envs)[:, None] for half in HALVES])
                past = np.where(engine.clock[envs, None, None] > 0, windows[:, envs, 1:], latest)
                windows[:, envs] = np.concatenate([past, latest], axis=2)
                with torch.inference_mode():
                    context = network.context(torch.from_numpy(windows[:, envs]))
                for half, values in zip(HALVES, context.numpy(), strict=True):
                    engine.set(f"{half}_context", values, envs)
            engine.run(("IF_RUNNING", *self._whole))

    def save(self) -> Any:
        return self._windows.copy()

    def restore(self, saved: Any, sources: Indices) -> None:
        if self._history is not None:
            self._windows[:] = saved[:, sources]


def _bind(engine: Engine, own: Quantities, network: StrideNetwork) -> None:
    """Hand the kernels their weights, and tell them where everything lies."""

    def at(name: str) -> int:
        return LANES * engine.rows_of(name).start

    def bind(name: str, kernel: Compiled, table: Iterable[int], *weights: Block) -> None:
        joined = np.concatenate([np.zeros(0), *weights], dtype=np.float32)
        engine.bind(name, Routine(kernel, np.array(list(table), np.int64), joined))

    halves = [*(at(f"{half}_inputs") for half in HALVES), at("answers")]
    halves.append(at("answers") + LANES * len(engine.rows_of("answers")) // 2)
    tensors = {name: value.detach().numpy() for name, value in network.state_dict().items()}
    statistics = np.stack([tensors["mean"], 1 / tensors["scale"]], axis=-1).ravel()
    bind("normalise", kernels.normalise, (*halves, network.stride.inputs), statistics)
    layers = [tensors[f"layers.{k}"] for k in range(len(network.layers))]
    layers = [*map(np.stack, zip(layers[::2], layers[1::2], strict=True)), tensors["sketch"]]
    sizes = (network.given, network.size, network.width, SKETCH)
    bind("think", kernels.think, (*halves, *sizes), *map(kernels.pack, layers))

    heads = np.moveaxis(tensors["head"], 2, 0)
    means = heads.cumsum(axis=0, dtype=float) / np.arange(1, own.span + 1)[:, None, None, None]
    pose = 1 + np.flatnonzero(own.output_halves[:, :, :6].any(axis=(0, 2)))[-1]
    pose = -(-pose // kernels.GROUP) * kernels.GROUP
    for name, each in (("", heads), ("_means", means), ("_pose", heads[..., :pose])):
        table = (*halves, network.size, each.shape[-1], at("stride_sample"))
        bind(f"answer{name}", kernels.answer, table, *map(kernels.pack, each))

    stride = (own.parts, own.span)
    actions = (at("action"), at("ahead"), len(engine.action_names))
    bind("foresee_actions", kernels.foresee_actions, (*actions, *stride))
    bind("foresee_wind", kernels.foresee_wind, (at("winds"), at("gusts"), *stride, at("flag")))
    bind("recall_wind", kernels.recall_wind, (at("winds"), at("stride_sample")))
