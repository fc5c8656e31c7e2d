"""A load model's memory of the wake: a fixed bank of linear filters on its inputs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogates.stepwise.loads import INPUTS, THRUST


class Lags(NamedTuple):
    """A chain of first-order lags on each of some inputs."""

    signals: tuple[str, ...]
    stages: int
    beats: float  # the time constant of each stage; 0 delays it by one sample


_BODY_MOTION = tuple(name for name in INPUTS if name.startswith("body_"))
_WAKE = ("velocity_normal", "spin_chord", "spin_span", "flap", "body_velocity_y", "body_velocity_z")
# Of each wing. Two delays give its motion's rates, and the chains span the half beat in which it
# meets its own wake.
WING_MEMORY = (Lags(INPUTS[:6], 2, 0.0), Lags(_WAKE, 4, 1 / 11))
# Of each side. The downwash takes about two beats to build up, and drifts with the air. The ring
# that the first strokes shed stays near for several more.
SLOW_MEMORY = (
    Lags(THRUST, 3, 0.4),
    Lags(_BODY_MOTION, 3, 0.7),
    Lags(("flap", "twist"), 2, 0.6),
    Lags(("thrust_z",), 3, 2.0),
)
# Time constants in a flight. A memory that had not settled by its end would, in a longer one, reach
# values that the network has never seen.
SETTLING = 10


def filters(beat: float, kinds: int, joints: int, flight_beats: float | None) -> Tensor:
    """(features, memory): the `transition` of a model with `beat` samples in a wingbeat.

    Only one that is told the thrust has a slow memory. `flight_beats` is then the usual length of
    the flights that it learns from, and otherwise None.
    """
    chains = [
        (kind * len(INPUTS) + INPUTS.index(signal), lags)
        for kind in range(kinds)
        for lags in WING_MEMORY
        for signal in lags.signals
    ]
    inputs = kinds * len(INPUTS) + joints
    if flight_beats is not None:
        places = {name: k for k, name in (*enumerate(INPUTS), *enumerate(THRUST, inputs))}
        slow = [
            lags._replace(beats=min(lags.beats, flight_beats / SETTLING)) for lags in SLOW_MEMORY
        ]
        chains += [(places[signal], lags) for lags in slow for signal in lags.signals]
        inputs += len(THRUST)
    memory = sum(lags.stages for _, lags in chains)
    transition, column = torch.zeros(inputs + memory, memory), 0
    for source, lags in chains:
        share = float(-np.expm1(-1 / (lags.beats * beat))) if lags.beats else 1.0
        for _ in range(lags.stages):
            transition[source, column] = share
            source = inputs + column
            transition[source, column] = 1 - share
            column += 1
    return transition
