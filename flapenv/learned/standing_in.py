"""What all models share that replace the physics: they have only some of its quantities."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from flapenv.arrays import Mask
from flapenv.engine.batch import Engine
from flapenv.engine.ends import End
from flapenv.engine.fields import FIELDS, Role
from flapenv.engine.layout import Channel, Layout
from flapenv.engine.stepper import Stepper

_COMMANDED = ("command", "stroke_phase", "wind")  # the env's own, whatever flies the vehicle
_PHYSICAL = {f.name for f in FIELDS if f.role is Role.STATE and (f.channel or f.averaged)}


class Use(NamedTuple):
    """What is asked of a model."""

    gusts: bool = False  # whether the wind changes
    judged: frozenset[str] = frozenset()  # the fields that the task reads at every sample
    guarded: bool = True  # whether an episode ends where it leaves what the model has learned


class StandIn(Stepper):
    """Physical fields and channels that are not `known` can be neither read nor recorded."""

    def __init__(self, engine: Engine, known: Collection[str]) -> None:
        fields = _PHYSICAL - {*known, *_COMMANDED}
        channels = {n for n, each in engine.layout.channels.items() if each.field.name in fields}
        self.absent = (fields | {f"mean_{name}" for name in fields} | channels) - set(known)
        engine.layout = self.hide(engine.layout)

    def hide(self, layout: Layout) -> Layout:
        hidden = layout.extended(())
        for name in self.absent:
            if place := layout.places.get(name):
                hidden.places[name] = place._replace(field=place.field._replace(role=Role.SCRATCH))
            if own := layout.channels.get(name):
                hidden.channels[name] = Channel(own.field._replace(role=Role.SCRATCH), *own[1:])
        return hidden

    def truncate(self, engine: Engine, left: Mask) -> Mask:
        """End these episodes before the sample is flown. Returns who is still running."""
        running = (engine.get("running") > 0) & ~left
        engine.set("end", np.where(left, End.OUT_OF_RANGE, engine.end))
        engine.set("running", running)
        return np.asarray(running)

    def sense(self, engine: Engine) -> None:
        """Its loads stay as it last predicted them."""

    def channels(self, names: Iterable[str]) -> Iterable[str]:
        return [name for name in names if name not in self.absent]
