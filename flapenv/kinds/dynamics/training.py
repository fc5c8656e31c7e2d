"""Train a dynamics model on simulated flights."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from flapenv.aero.plugins import BLADE_ELEMENT
from flapenv.envs.options import Randomization
from flapenv.evaluation.feedback import judge, verdict
from flapenv.kinds.dynamics.examples import FlightData, read_examples
from flapenv.kinds.dynamics.forces import force_words, settle_forces
from flapenv.kinds.dynamics.more_flights import (
    blade_element_flights,
    can_explore_further,
    further_flights,
)
from flapenv.kinds.dynamics.quantities import InputSpec, Quantities, has_hidden_state
from flapenv.learned.kinds import open_model
from flapenv.learned.origins import on_blade_elements
from flapenv.learned.starts import FURTHER_RATE, network_name, open_start
from flapenv.learned.summaries import trained_line
from flapenv.vehicles.files import load_vehicle
from flaplog.files import refuse_occupied
from surrogates.budget import Budget
from surrogates.checkpoint import parameter_count, validated
from surrogates.soap import MOMENTUM
from surrogates.stepwise import backbone
from surrogates.stepwise.dynamics import GATED, DynamicsDescription, DynamicsModel
from surrogates.stepwise.dynamics_fitting import CallExamples, Lessons, fit_stride
from surrogates.torch_state import torch_state
from surrogates.training import check_settings

Data = str | PathLike[str]
WINDOWS, SEQUENCE_WINDOWS = 3_000_000, 750_000  # for our network, and for any other
FURTHER_WINDOWS, FURTHER_DEPTH = 4_000_000, 4  # of ours, if it is unfaithful at first
DEEPENED_RATE = 0.8  # of the usual rate, in that second round: its new layers begin from nothing
RATE = 6e-3  # of a sequence network that declares none
# Our network's. Large, bold steps reached the held-out error of small ones in a third of the time.
GATED_BATCH, GATED_RATE, GATED_MOMENTUM = 1024, 2e-2, 0.9
BOLD_WINDOWS = 1_000_000  # a smaller budget leaves no time to settle after such steps
WINDOWS_A_SECOND = 100_000  # roughly
WIDTH, DEPTH = 32, 2  # of our gated layers
MANY_INPUTS = 80  # in each half, as of four servo-driven wings: past this, the width is doubled
# Of a wider network's rate, times its width. At the usual rate, one of 64 learned less than of 32.
WIDE_RATE = 0.8 * WIDTH
CHANNELS, CONTEXT = 32, 64  # in each row of a sequence network's window, and of its output
STEP_SHARE = 0.65  # of the budget, for the network that flies whole env steps
ENOUGH_ROWS = 1_000_000  # of a slow physics
LONGEST_STRIDE = 48  # samples
# What errors cost. Those of the body's motion add up over a flight, and those of the loads do not.
IMPORTANCE = {"position": 1.5, "attitude": 3, "velocity": 6, "angular_velocity": 6}
IMPORTANCE |= {"angle": 2, "rate": 2}
# Errors that count as small if a wingbeat adds them: of the vehicle's speeds, and in radians a
# wingbeat. We chose them so that the presets' models still end throws in time.
SPEED_TOLERANCE, SPIN_TOLERANCE = 0.03, 0.12
_NETWORK_FIELDS = {"backbone", "options", "channels", "context", "width", "depth"}


def train_dynamics(
    data: Data | Sequence[Data],
    *,
    out: Data,
    model: str | None = None,
    start: Data | None = None,
    width: int | None = None,
    depth: int | None = None,
    seconds: float | None = None,
    epochs: float | None = None,
    windows: int | None = None,
    seed: int = 0,
    learning_rate: float | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Write a dynamics model to the new folder `out`; return its cost and its verdict.

    Flights under "wingbeat" actions teach one network to fly whole env steps, and all flights teach
    another to fly single samples. If the default budget leaves our network unfaithful to an
    exploration in cheap physics, it flies more and trains on, once, with more layers.

    Args:
        data: One dataset or several of one vehicle.
        out: The checkpoint's folder.
        model: "gated", which is our own network and the default; or a sequence network, by its
            registered name or as `module:name`.
        start: A dynamics model to go on training. The new one's range is that of `data` alone, so
            give its earlier datasets too.
        width: Of the network's layers: by default 32 for ours, or 64 if it has very many
            inputs, and a sequence network's own.
        depth: The number of gated layers: by default two in ours, or four after a second round,
            and none after a sequence network.
        windows: A budget in calls, for both networks together. The other keywords are those of
            `surrogates.train`.
    """
    Budget(seconds, epochs, windows)
    check_settings("soap", learning_rate, seed, threads)
    name = network_name(model, GATED)
    opened = open_start(start, "dynamics", name, width=width, depth=depth)
    earlier: DynamicsModel | None = opened.network if opened else None
    folder = Path(out)
    refuse_occupied(folder)
    sources = [FlightData(path) for path in ([data] if isinstance(data, str | PathLike) else data)]
    physics = sources[0].config
    plain = physics.get("aero") == BLADE_ELEMENT and not physics.get("surrogate")
    scarce = not plain and sum(source.rows for source in sources) < ENOUGH_ROWS
    if earlier is None:
        sizes = network_sizes(name or GATED, width, depth, sources[0].vehicle.tree.symmetric)
        description, strides = describe(sources, sizes, plain, scarce)
        usual = width is None and (description.backbone, description.width) == (GATED, WIDTH)
        if usual and strides[0].stride.inputs > MANY_INPUTS:
            description = description.model_copy(update={"width": 2 * WIDTH})
    else:
        scarce &= "physics" in earlier.description.varied
        description, strides = _describe_further(sources, earlier.description, plain, scarce)
    with torch_state(seed=seed):  # before the long reading, since it may refuse the network
        made = DynamicsModel(description)
    ours = description.backbone == GATED
    by_default = not (seconds or epochs or windows)
    if by_default:
        windows = WINDOWS if ours else SEQUENCE_WINDOWS
    trainer = _Trainer(made, strides, seed, learning_rate, threads or 1, progress)
    with tempfile.TemporaryDirectory() as scratch:
        added = blade_element_flights(sources, Path(scratch), seed) if scarce else []
        result = trainer.train(sources + added, Budget(seconds, epochs, windows), earlier)
    if by_default and ours and not (result["faithful"] or scarce or earlier):
        made, result = trainer.train_further(sources, result, depth or FURTHER_DEPTH)
    made.save(folder, result)
    return result | {"checkpoint": str(folder)}


@dataclass(frozen=True)
class _Trainer:
    """Trains one model in place."""

    made: DynamicsModel
    strides: list[Quantities]
    seed: int
    learning_rate: float | None
    threads: int
    progress: bool
    second_round: bool = False

    def train(
        self, sources: list[FlightData], budget: Budget, earlier: DynamicsModel | None
    ) -> dict[str, Any]:
        """Spend a budget on these flights, from the weights of `earlier`; return the figures."""
        made = self.made.requires_grad_(True)
        backbone_name = made.description.backbone
        examples = read_examples(sources, self.strides, backbone_name != GATED, self.seed)
        # Its matrices are too small for a second thread to help.
        with torch_state(self.threads, self.seed):
            spent = [
                self._fit(stride, lessons_of(stride, sources[0], examples.pop(0)), budget, earlier)
                for stride in self.strides
            ]
        result = {
            "task": "dynamics",
            "model": backbone_name,
            "seed": self.seed,
            "parameters": parameter_count(made),
            "training": {"seconds": sum(each["seconds"] for each in spent), "networks": spent},
        }
        return result | settle_forces(made.requires_grad_(False)) | judge(made)

    def train_further(
        self, sources: list[FlightData], first: dict[str, Any], depth: int
    ) -> tuple[DynamicsModel, dict[str, Any]]:
        """Once, where flights are cheap: a new model that goes on from this one, and its figures.

        Such a model may lack data. Or it has missed something fine near steady flight, such as how
        a slack wing's flip answers a slow turn. To learn that takes both depth and relative errors.
        """
        model = open_model("surrogate", self.made)
        if not can_explore_further(model, sources):
            return self.made, first
        with torch_state(seed=self.seed):
            deeper = DynamicsModel(self.made.description.model_copy(update={"depth": depth}))
        trainer = replace(self, made=deeper, second_round=True)
        with tempfile.TemporaryDirectory() as scratch:
            more = further_flights(model, sources, Path(scratch), self.seed)
            result = trainer.train(sources + more, Budget(None, None, FURTHER_WINDOWS), self.made)
            episodes = sum(each.data.sizes["episode"] for each in more)
        result["training"]["seconds"] += first["training"]["seconds"]
        faults = first["reasons"][:-1]  # the last is the remedy
        return deeper, result | {"second_round": {"episodes": episodes, "first_faults": faults}}

    def _fit(
        self, stride: Quantities, lessons: Lessons, whole: Budget, earlier: DynamicsModel | None
    ) -> dict[str, Any]:
        span, calls = stride.span, len(lessons.train.age)
        share = 1 if len(self.strides) == 1 else STEP_SHARE if span > 1 else 1 - STEP_SHARE
        seconds, windows = whole.seconds, whole.windows
        budget = Budget(
            seconds and share * seconds, whole.epochs, windows and round(share * windows)
        )
        network = self.made.network(span)
        trained = False
        if earlier and any(each.span == span for each in earlier.description.strides):
            network.inherit(earlier.network(span))
            trained = True
        ours = network.history is None
        batch, rate = backbone.BATCH, backbone.peak_rate(network.history, RATE)
        if ours:
            batch, rate = _gated_steps(budget, calls)
            width = network.width / (1 if stride.symmetric else 2)
            rate *= WIDE_RATE / width if width > WIDTH else 1
        if trained:
            rate *= DEEPENED_RATE if self.second_round else FURTHER_RATE
        label = "network of whole steps" if span > 1 else "network of single samples"
        spent = fit_stride(
            network,
            lessons,
            budget,
            batch=batch,
            rate=self.learning_rate or rate,
            label=label if self.progress else None,
            momentum=GATED_MOMENTUM if ours else MOMENTUM,
            trained=trained,
            relative=self.second_round,
        )
        return {"span": span, "calls": calls, **spent}


def _gated_steps(budget: Budget, calls: int) -> tuple[int, float]:
    """Our network's batch and learning rate, for a budget over so many calls."""
    limits = [(budget.windows, 1), (budget.epochs, calls), (budget.seconds, WINDOWS_A_SECOND)]
    windows = min(limit * each for limit, each in limits if limit)
    boldness = min(max(math.sqrt(windows / BOLD_WINDOWS), 0.25), 1.0)
    return round(boldness * GATED_BATCH), boldness * GATED_RATE


def summary(result: dict[str, Any]) -> str:
    lines = [trained_line("dynamics", result)]
    if "second_round" in result:
        lines.append(
            "It was not faithful at first, so it went on to learn from "
            f"{result['second_round']['episodes']:,} more flights."
        )
    lines += verdict(result)
    if not result.get("forces_inside", True):
        lines.append(force_words(result["force_r2"]))
    return "\n".join(lines)


def network_sizes(
    name: str, width: int | None, depth: int | None, symmetric: bool
) -> dict[str, Any]:
    """The fields of a description that say which network it has."""
    sizes: dict[str, Any] = {"backbone": name, "options": {}, "depth": DEPTH}
    if name != GATED:
        options = backbone.backbone_options(name, width)
        sizes |= {"options": options, "depth": 0, "channels": CHANNELS, "context": CONTEXT}
    if depth is not None:
        sizes["depth"] = depth
    gated_width = width if width is not None and sizes["depth"] else WIDTH
    # A vehicle that is not symmetric leaves the odd half of each layer empty.
    return sizes | {"width": gated_width * (1 if symmetric else 2)}


def lessons_of(stride: Quantities, source: FlightData, calls: dict[str, CallExamples]) -> Lessons:
    importance = _by_output(stride, IMPORTANCE, 0.5)
    return Lessons(calls["train"], calls["val"], importance, _tolerance(stride, source))


def describe(
    sources: Sequence[FlightData], sizes: dict[str, Any], plain: bool, scarce: bool
) -> tuple[DynamicsDescription, list[Quantities]]:
    """The new model's description, and its strides from the longest.

    `plain` flights are the blade elements'. To `scarce` ones, such flights will be added.
    """
    first = sources[0]
    for other in sources:
        if (other.vehicle, other.sample_period) != (first.vehicle, first.sample_period):
            raise ValueError(f"{first.path} and {other.path} differ in vehicle or in sample rate")
        if any(other.config.get(key) != first.config.get(key) for key in ("aero", "surrogate")):
            raise ValueError(f"{first.path} and {other.path} were flown in different physics")
        if other.blade_elements != first.blade_elements and on_blade_elements(first.config):
            raise ValueError(
                f"{first.path} and {other.path} were recorded by releases whose blade elements "
                "differ: collect the older one again"
            )
    factors = np.array([source.randomize.factors() for source in sources])
    ranges = zip(
        Randomization.model_fields, factors.min(0)[:, 0], factors.max(0)[:, 1], strict=True
    )
    randomize = {name: (low, high) for name, low, high in ranges if (low, high) != (1, 1)}
    mounts = sorted({source.engine.mount for source in sources})
    randomised = [*randomize, *["mount"] * (len(mounts) > 1)]
    gusts = any(s.gusts for s in sources)
    spans = [_step_span(source) for source in sources if source.strokes][:1]
    layout = first.engine.layout
    symmetric = first.vehicle.tree.symmetric
    spec = InputSpec(
        (*randomised, *["physics"] * scarce), gusts, has_hidden_state(layout) or not plain
    )
    strides = [Quantities(layout, span, spec, symmetric) for span in (*spans, 1)]
    fields = {
        "sample_period": first.sample_period,
        "vehicle": first.vehicle.model_dump(mode="json"),
        "config": first.config,
        "blade_elements": first.blade_elements,
        "strides": [quantities.stride for quantities in strides],
        "quantities": strides[0].outputs,
        **spec._asdict(),
        "mounts": mounts,
        "randomize": randomize,
        "tasks": [source.config for source in sources],
    }
    return validated(DynamicsDescription, fields | sizes), strides


def _describe_further(
    sources: Sequence[FlightData], earlier: DynamicsDescription, plain: bool, scarce: bool
) -> tuple[DynamicsDescription, list[Quantities]]:
    """As `describe`, for a model that keeps the network and the inputs of an earlier one."""
    first = sources[0]
    if load_vehicle(earlier.vehicle) != first.vehicle or not math.isclose(
        earlier.sample_period, first.sample_period, rel_tol=1e-6
    ):
        raise ValueError(f"{first.path} and the trained model differ in vehicle or in sample rate")
    sizes = earlier.model_dump(include=_NETWORK_FIELDS)
    fresh, strides = describe(sources, sizes, plain, scarce)
    untold = [name for name in fresh.varied if name not in earlier.varied]
    untold += ["wind"] * (fresh.gusts and not earlier.gusts)
    if untold:
        raise ValueError(
            f"these flights vary the {', '.join(untold)}, for which the trained model has no "
            "input: train a new model on all the datasets"
        )
    longest = earlier.strides[0].span
    spans = [longest if longest > 1 and stride.span > 1 else stride.span for stride in strides]
    spec = InputSpec(earlier.varied, earlier.gusts, earlier.past)
    layout = first.engine.layout
    strides = [Quantities(layout, span, spec, first.vehicle.tree.symmetric) for span in spans]
    shapes = {stride.span: stride for stride in earlier.strides}
    if earlier.quantities != fresh.quantities or any(
        shapes.get(each.span, each.stride) != each.stride for each in strides
    ):
        raise ValueError("the trained model was made for other quantities than these: train anew")
    kept = {"strides": tuple(each.stride for each in strides), **spec._asdict()}
    return fresh.model_copy(update=kept), strides


def _step_span(source: FlightData) -> int:
    """The env step of these flights or, if a stride cannot be as long or short, half a wingbeat."""
    half_beat = round(0.5 / (source.vehicle.stroke.frequency * source.sample_period))
    rate = source.config.get("control_rate")
    span = round(1 / (rate * source.sample_period)) if rate else half_beat
    return span if 4 <= span <= LONGEST_STRIDE else min(half_beat, LONGEST_STRIDE)


def _by_output(stride: Quantities, values: Mapping[str, float], others: float) -> torch.Tensor:
    each = np.repeat([values.get(name, others) for name in stride.outputs], stride.widths)
    return torch.from_numpy((np.abs(stride.output_halves) * each).max(axis=2)).float()


def _tolerance(stride: Quantities, source: FlightData) -> torch.Tensor:
    vehicle = source.vehicle
    hertz = source.vehicle.stroke.frequency
    speed = vehicle.stroke.speed + vehicle.tip_speed / 10
    beats = stride.span * source.sample_period * hertz
    inverses = {
        "velocity": 1 / (SPEED_TOLERANCE * speed),
        "angular_velocity": 1 / (SPIN_TOLERANCE * hertz),
    }
    return beats / _by_output(stride, inverses, 0)
