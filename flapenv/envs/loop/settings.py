"""The stages between a sensor's reading and an actuator's command. Times are in milliseconds.

sensor -> uplink -> scheduler -> compute -> command generation -> downlink -> actuator
"""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from flapenv import naming
from flapenv.vehicles.schema import Positive, Settings, read_toml, unless_given

MAX_TRACE = 1_000_000
EXPONENTIAL_CUT = 10  # means: where the exponential's tail is cut, so that a delay has a bound
Milliseconds = Annotated[float, Field(ge=0, le=10_000)]
Period = Annotated[float, Field(gt=0, le=10_000)]
Trips = Annotated[
    tuple[Milliseconds | Literal["lost"], ...], Field(min_length=1, max_length=MAX_TRACE)
]


class Link(Settings):
    delay_ms: Milliseconds = 0.0
    jitter_ms: Milliseconds = 0.0  # each message waits up to this much longer, uniformly
    loss: Annotated[float, Field(ge=0, le=1)] = 0.0  # the chance that a message never arrives
    # What each command in turn waits on top of those, as `flapenv serve` measures it. It repeats.
    trace_ms: Trips | None = unless_given(None)

    def span_ms(self) -> tuple[float, float]:
        """The mean and the longest delay of the messages that arrive."""
        trace = [trip for trip in self.trace_ms or () if trip != "lost"] or [0.0]
        mean, longest = sum(trace) / len(trace) + self.jitter_ms / 2, max(trace) + self.jitter_ms
        return self.delay_ms + mean, self.delay_ms + longest


class Compute(Settings):
    """A constant, plus a random part, plus a measured trace that repeats; all times `scale`."""

    time_ms: Milliseconds = 0.0
    jitter_ms: Milliseconds = 0.0  # the uniform's width, or the exponential's mean
    distribution: Literal["uniform", "exponential"] = "uniform"
    trace_ms: Annotated[tuple[Milliseconds, ...], Field(max_length=MAX_TRACE)] | None = None
    scale: Positive = 1.0  # for a board that is this many times slower

    @model_validator(mode="before")
    @classmethod
    def _read_trace(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        return {key: _trace(v) if str(key).lower() == "trace_ms" else v for key, v in data.items()}

    @model_validator(mode="after")
    def _check_trace(self) -> Self:
        self.require_beside("jitter_ms", "distribution")
        if self.trace_ms == ():
            raise ValueError("trace_ms is empty: it needs at least one compute time")
        return self

    def span_ms(self) -> tuple[float, float]:
        """The mean and the longest."""
        trace, uniform = self.trace_ms or (0.0,), self.distribution == "uniform"
        mean = sum(trace) / len(trace) + self.jitter_ms * (0.5 if uniform else 1)
        longest = max(trace) + self.jitter_ms * (1 if uniform else EXPONENTIAL_CUT)
        return self.scale * (self.time_ms + mean), self.scale * (self.time_ms + longest)


class Loop(Settings):
    sensor_period_ms: Period | None = None  # None: a reading at every sample
    sensor_delay_ms: Milliseconds = 0.0
    uplink: Link = Link()
    period_ms: Period | None = None  # of the scheduler. None: every env step.
    overrun: Literal["skip", "queue"] = "skip"  # a tick that finds the computer busy
    compute: Compute = Compute()
    command_ms: Milliseconds = 0.0  # from the controller's answer to a message
    downlink: Link = Link()
    actuator_delay_ms: Milliseconds = 0.0
    random_delay_ms: Milliseconds = 0.0  # each episode adds up to this to the actuator delay
    chunk: Literal["first", "play", "aligned"] = "first"
    chunk_length: Annotated[int, Field(ge=1, le=4096)] = 64  # the most commands that are sent
    fallback: Literal["hold", "idle"] = "hold"  # when the commands run out
    # How many of the last issued actions the observation holds. None: as many as can be under way.
    observed_actions: Annotated[int, Field(ge=0, le=4096)] | None = None

    @model_validator(mode="after")
    def _check_chunks(self) -> Self:
        self.require_beside("chunk", "chunk_length")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _read_file(cls, data: Any, validate: Callable[[Any], "Loop"]) -> "Loop":
        """So that a study can name a loop file."""
        loop = read_loop(data) if isinstance(data, str | os.PathLike) else validate(data)
        if loop.uplink.trace_ms:
            raise ValueError("a trace is of whole round trips: give it as downlink.trace_ms")
        return loop


LoopLike = Loop | Mapping[str, Any] | str | os.PathLike[str]


def read_loop(source: LoopLike) -> Loop:
    if not isinstance(source, str | os.PathLike):
        return Loop.parse(source, "loop")
    return Loop.parse(beside(read_toml(Path(source)), Path(source).parent), str(source))


def beside(data: Any, folder: Path, paths: Collection[str] = (), key: str = "") -> Any:
    """A file's table, with its traces and its `paths` looked for in the file's own folder."""
    if isinstance(data, dict):
        return {key: beside(value, folder, paths, key.lower()) for key, value in data.items()}
    if naming.is_name(data) and (folder / data.rpartition(":")[0]).is_file():
        return str(folder.absolute() / data)
    named = isinstance(data, str) and (
        key in ("trace_ms", "loop") or (key in paths and (folder / data).exists())
    )
    return folder.absolute() / data if named else data


def _trace(value: Any) -> Any:
    """A list of milliseconds, or a table with one column such as `compute_ms` or `compute_us`."""
    if not isinstance(value, str | os.PathLike):
        return value.tolist() if isinstance(value, np.ndarray) else value
    from flaplog.tables import read_table
    from flaplog.units import size_in_name, words

    table = read_table(value)
    sizes = [size_in_name(name, "s") for name in table.names]
    columns = [k for k, name in enumerate(table.names) if "compute" in words(name)]
    if columns:
        columns = [k for k in columns if sizes[k]] or columns
    else:  # any other time will do, but not a clock, which rises
        steps = [np.diff(column) for column in table.columns]
        clock = [(step > 0).sum() > 9 * (step < 0).sum() for step in steps]
        columns = [k for k, size in enumerate(sizes) if size and not clock[k]]
    if len(columns) != 1:
        raise ValueError(
            f"{value} needs one column of compute times with its unit, such as compute_ms; "
            f"it has {', '.join(table.names[:20])}"
        )
    if not (size := sizes[columns[0]]):
        raise ValueError(f"{table.where(columns[0])} has no unit: end its name in _ms or _us")
    return (table.numbers(columns[0]) * (size * 1000)).tolist()
