"""A dynamics model's inputs and outputs, in plain NumPy.

Training runs this on recorded rows, and the engine runs what is traced from it. Everything is in
the body's axes at the start of the call and relative to the air, and gravity and coasting are taken
off. So there is nothing to learn about position, heading or a steady wind.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from flapenv.aero.strips import STRIPS
from flapenv.arrays import Floats
from flapenv.engine.fields import BODY_FIELDS, INTEGRATED
from flapenv.engine.layout import FieldLayout
from flapenv.engine.state import axes_of, product
from flapenv.kinds.dynamics.mirror import AXIAL, POLAR, halves, mirror_of
from flapenv.learned.channels import AVERAGED, PARTS, predicted
from surrogates.stepwise.dynamics import Stride

Read = Callable[[str], Any]  # a field's numbers, as (n, numbers)
Columns = list[tuple[Any, Floats]]  # (n, numbers), each with its mirror
# Wingbeats over which the past is averaged, to stand for the wake. Our choices.
_SAMPLE_MEMORIES, _STEP_MEMORIES = (1 / 6, 1.0), (0.7,)
_UP = np.array([0, 0, 1.0])


def has_hidden_state(layout: FieldLayout) -> bool:
    """Whether the blade elements' loads on this vehicle depend on its past, as through a wake."""
    hidden = set(INTEGRATED) - {*predicted(layout), "set_point"}
    return any(layout.places[name].rows for name in hidden)


def randomised_parameters(layout: FieldLayout, read: Read) -> dict[str, Columns]:
    """The parameters that each keyword of `randomize` varies, and those of the mount."""
    each_drive = np.abs(mirror_of(layout, "command"))
    each_wing = mirror_of(layout, "flow_speed")
    strips = read("strips").reshape(len(read("strips")), len(each_wing), -1, STRIPS)
    return {
        "mass": [(read("mass")[:, :1], np.eye(1))],
        "inertia": [(read("inertia")[:, :9:4], np.eye(3))],
        "servo": [(read("gains")[:, ::2], each_drive), (read("max_torque"), each_drive)],
        "density": [(read("density"), np.eye(1))],
        "wing_damage": [(strips[:, :, 1].sum(axis=2), each_wing)],
        "physics": [(read("loaded"), np.eye(1))],  # 1, but for flights that training has added
        "mount": [(read("free"), np.eye(1)), (read("sliding"), np.eye(1))],
    }


class InputSpec(NamedTuple):
    """What a model is told besides the state and the commands. A checkpoint stores these names."""

    varied: tuple[str, ...]  # keys of `randomised_parameters`
    gusts: bool
    past: bool


class Quantities:
    """The inputs and the outputs of a network whose calls fly `span` samples.

    A call flies one sample under any commands, or several under "wingbeat" ones.
    `ahead` (n, parts, numbers) holds what commands the stride: the drives' commands for its one
    sample, or the mean action in each part. `gusts` (n, parts, 3) is the change of the wind.
    """

    def __init__(self, layout: FieldLayout, span: int, spec: InputSpec, symmetric: bool) -> None:
        self.layout = layout
        self.span = span
        self.symmetric = symmetric
        self.varied = spec.varied
        self._gusts = spec.gusts
        self.key = (span, spec, symmetric)
        self.parts = PARTS if span > 1 else 1
        self.memories = (_STEP_MEMORIES if span > 1 else _SAMPLE_MEMORIES) if spec.past else ()
        self.outputs = predicted(layout)
        self.states = [
            name for name in self.outputs if name in INTEGRATED and name not in BODY_FIELDS
        ]
        self.control_mirror = (
            layout.topology.mirror_actions("wingbeat") if span > 1 else self._mirror("command")
        )

        def ones(name: str) -> Any:
            return np.ones((1, len(layout.places[name].rows)))

        ahead = np.ones((1, self.parts, len(self.control_mirror)))
        self.signal_count = self.signals(ones, ahead).shape[1]
        recent = [np.ones((1, self.signal_count))] * len(self.memories)
        columns = self._inputs(ones, ahead, np.ones((1, self.parts, 3)), recent)
        self.input_halves = halves([mirror for _, mirror in columns], symmetric, spare=1)
        mirrors = [AXIAL if name == "attitude" else self._mirror(name) for name in self.outputs]
        pose, others = (halves(some, symmetric) for some in (mirrors[:2], mirrors[2:]))
        self.output_halves = np.stack([*map(block_diag, pose, others)])
        self.pose_columns = pose.shape[1]
        with_mean = sum(name in AVERAGED for name in self.outputs)
        self.mean_columns = halves(mirrors[2 : 2 + with_mean], symmetric).any(axis=2).sum(axis=1)
        self.widths = [len(mirror) for mirror in mirrors]

    @property
    def stride(self) -> Stride:
        """The sizes of a network for these."""
        return Stride(
            span=self.span,
            inputs=self.input_halves.shape[1],
            outputs=self.output_halves.shape[1],
            pose=self.pose_columns,
        )

    def keeps(self, beat: Any) -> list[Any]:
        """The share of each average of the past that outlasts a call."""
        return [1 / (1 + self.span / (beats * beat)) for beats in self.memories]

    def signals(self, read: Read, ahead: Any) -> Any:
        """What is averaged over the past."""
        return _joined(self._signals(read, ahead))

    def inputs(self, read: Read, ahead: Any, gusts: Any, recent: Sequence[Any]) -> Any:
        """`recent` has each average of the `signals`, which includes this call's."""
        return _joined(self._inputs(read, ahead, gusts, recent))

    def _mirror(self, name: str) -> Floats:
        return mirror_of(self.layout, name)

    def _signals(self, read: Read, ahead: Any) -> Columns:
        air = _into(axes_of(read("attitude")), read("velocity") - read("wind"))
        body = [(air, POLAR), (read("angular_velocity"), AXIAL)]
        if self.span > 1:
            return [*body, (ahead.sum(axis=1) / self.parts, self.control_mirror)]
        return body + self._joints(read)

    def _joints(self, read: Read) -> Columns:
        """A joint without stops may turn for ever, so it is told by its sine and cosine."""
        found = {name: (read(name), self._mirror(name)) for name in self.states}
        angles, mirror = found.pop("angle")
        endless = np.array([not joint.stops for joint in self.layout.topology.joints])
        held, free = np.flatnonzero(~endless), np.flatnonzero(endless)
        turning = mirror[np.ix_(free, free)]
        return [
            (angles[:, held], mirror[np.ix_(held, held)]),
            (np.sin(angles[:, free]), turning),
            (np.cos(angles[:, free]), np.abs(turning)),
            *found.values(),
        ]

    def _phases(self, read: Read, action: Any) -> Columns:
        """Harmonics of where the beat stands at the start, and will stand at the end."""
        cranks = self.layout.topology.cranks
        if cranks:
            begin = read("angle")[:, cranks]
            mirror = self._mirror("angle")[np.ix_(cranks, cranks)]
            end = begin + self.span * read("sample_period") * read("rate")[:, cranks]
        else:
            begin = read("stroke_phase")
            mirror = np.eye(1)
            pace = 1 + read("frequency_authority") * self.layout.topology.pace(action.T[..., None])
            end = begin + math.tau * self.span / read("beat") * pace
        phases = [begin, 2 * begin, *(k * end for k in (1, 2, 3, 4))]
        return [each for x in phases for each in ((np.sin(x), mirror), (np.cos(x), np.abs(mirror)))]

    def _inputs(self, read: Read, ahead: Any, gusts: Any, recent: Sequence[Any]) -> Columns:
        axes = axes_of(read("attitude"))
        signals = self._signals(read, ahead)
        beat = read("beat")
        columns = [*signals, (axes[:, :, 2], POLAR), (read("command"), self._mirror("command"))]
        if self.span == 1:
            columns.append((ahead[:, 0] - read("command"), self.control_mirror))
        else:
            columns += self._joints(read) + self._phases(read, signals[-1][0])
            for k in range(1, self.parts):
                columns.append((ahead[:, k] - ahead[:, k - 1], self.control_mirror))
        if self._gusts:
            columns += [(_into(axes, gusts[:, k]), POLAR) for k in range(self.parts)]
        for beats, averages in zip(self.memories, recent, strict=True):
            for (values, mirror), old in zip(signals, _split(averages, signals), strict=True):
                columns.append((values - old, mirror))
            # A flight begins with no wake, which averages alone would not tell.
            youth = 1 / (1 + read("clock") / (4 * beats * beat))
            columns.append((youth * youth * youth * youth, np.eye(1)))
        if self.layout.topology.battery:
            columns.append((read("charge"), np.eye(1)))
        known = randomised_parameters(self.layout, read) if self.varied else {}
        return columns + [column for name in self.varied for column in known[name]]

    def change(self, start: Read, later: Read, seconds: Any) -> Any:
        """(n, outputs) that tell the state `later`, which comes `seconds` after the `start`."""
        axes = axes_of(start("attitude"))
        coasted, fallen = _ballistic(start, seconds)
        turn = product(start("attitude") * [1, -1, -1, -1], later("attitude"))
        found = {
            "position": _into(axes, later("position") - start("position") - coasted),
            "attitude": 4 * turn[:, 1:] / (1 + turn[:, :1]),  # modified Rodrigues parameters
            "velocity": _into(axes, later("velocity") - fallen),
        }
        for name in self.outputs[len(found) :]:
            found[name] = later(name) - start(name) if name in INTEGRATED else later(name)
            if self.layout.places[name].field.frame == "world":
                found[name] = _into(axes, found[name])
        for k in self.layout.topology.cranks:  # whose angles are recorded from 0 to 2 pi
            turns = (found["angle"] - start("rate") * seconds)[:, k] / math.tau
            found["angle"][:, k] -= math.tau * turns.round()
        return np.concatenate(list(found.values()), axis=1)

    def outcome(self, start: Read, outputs: Any, seconds: Any) -> dict[str, Any]:
        """The reverse of `change`, but that `position` is the way flown since the start."""
        axes = axes_of(start("attitude"))
        coasted, fallen = _ballistic(start, seconds)
        edges = np.cumsum(self.widths)[:-1]
        found = dict(zip(self.outputs, np.split(outputs, edges, axis=1), strict=True))
        for name, values in found.items():
            if self.layout.places[name].field.frame == "world":
                found[name] = _into(axes.transpose(0, 2, 1), values)
            elif name in INTEGRATED and name != "attitude":
                found[name] = start(name) + values
        return found | _moved(start, found, coasted, fallen)


def _moved(start: Read, found: dict[str, Any], coasted: Any, fallen: Any) -> dict[str, Any]:
    """The body after a change, as far as its mount lets it move."""
    free = start("free")
    rises = start("free") + start("sliding")
    movable = np.concatenate([free, free, rises], axis=1)
    turn = free * found["attitude"] / 4
    size = (turn * turn).sum(axis=1, keepdims=True)
    attitude = product(start("attitude"), np.concatenate([1 - size, 2 * turn], axis=1))
    return {
        "position": movable * (found["position"] + coasted),
        "velocity": movable * (found["velocity"] + fallen),
        "attitude": attitude / np.sqrt((attitude * attitude).sum(axis=1, keepdims=True)),
        "angular_velocity": free * found["angular_velocity"],
    }


def _ballistic(start: Read, seconds: Any) -> tuple[Any, Any]:
    """The way flown, and the velocity, under gravity alone."""
    gained = (start("free") + start("sliding")) * start("gravity") * seconds * _UP
    return (start("velocity") - gained / 2) * seconds, start("velocity") - gained


def _into(axes: Any, vectors: Any) -> Any:
    """(n, 3 k) of k vectors, along the rows of (n, 3, 3)."""
    each = vectors.reshape(len(vectors), -1, 1, 3)
    parts = [axes[:, None, :, k] * each[..., k] for k in range(3)]
    return (parts[0] + parts[1] + parts[2]).reshape(len(vectors), -1)


def _joined(columns: Columns) -> Any:
    return np.concatenate([values for values, _ in columns], axis=1)


def _split(joined: Any, columns: Columns) -> Any:
    return np.split(joined, np.cumsum([len(mirror) for _, mirror in columns])[:-1], axis=1)
