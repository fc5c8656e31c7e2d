"""What a timing study asks: which task, controllers and loops."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from flapenv.envs.loop.settings import Compute, Loop, Milliseconds, Period, beside
from flapenv.vehicles.schema import Positive, Settings, read_toml

MAX_EPISODES = 1_000_000  # for one controller
SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("studies").glob("*.toml"))}
# The keys of a study file whose text may be a path, which is then taken from the file's folder.
_PATH_KEYS = ("source", "predictor", "vehicle", "surrogate", "scene")


class Pilot(Settings):
    source: str | Path | Callable[[Any], Any]  # as for `flapenv.controller`, or env -> controller
    options: dict[str, Any] = Field(default={})
    predictor: bool | str | Path = False  # True predicts with physics, or give a forward model
    compute: Compute | None = None  # in place of the loop's
    forward_ms: Milliseconds | None = None  # the bare forward pass, shown beside the stages
    env: dict[str, Any] = Field(default={})  # in place of the study's, such as `surrogate`


class Sweep(Settings):
    """Every delay is flown in the study's loop, and again at each value of each other axis."""

    delay_ms: Annotated[tuple[Milliseconds, ...], Field(min_length=1)]  # added to the downlink
    jitter_ms: tuple[Milliseconds, ...] = ()  # on both links
    loss: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()  # on both links
    period_ms: tuple[Period, ...] = ()
    chunk_length: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = ()


class Point(NamedTuple):
    delay_ms: float
    axis: str = ""
    value: float | None = None


class Study(Settings):
    task: str
    controllers: Annotated[dict[str, Pilot], Field(min_length=1, max_length=100)]
    sweep: Sweep
    loop: Loop = Loop()
    env: dict[str, Any] = Field(default={})  # keywords of `gym.make`
    seeds: Annotated[int, Field(ge=2)] = 50  # each point flies the same ones, from 0 on
    error_bound: Positive | None = None  # on an episode's RMS error. None: a wing length.

    @model_validator(mode="after")
    def _check(self) -> Self:
        values = 1 + sum(len(values) for axis, values in self.sweep if axis != "delay_ms")
        if (count := values * len(self.sweep.delay_ms) * self.seeds) > MAX_EPISODES:
            raise ValueError(
                f"{count:,} episodes a controller are over the limit of {MAX_EPISODES:,}"
            )
        if self.sweep.chunk_length and self.loop.chunk == "first":
            raise ValueError('to sweep chunk_length, loop.chunk must be "play" or "aligned"')
        return self

    def lines(self) -> list[list[Point]]:
        """Every delay in the study's own loop, then at each value of each other axis."""
        others = [(axis, v) for axis, values in self.sweep if axis != "delay_ms" for v in values]
        delays = sorted(set(self.sweep.delay_ms))
        return [
            [Point(d, *other) for d in delays] for other in [("", None), *dict.fromkeys(others)]
        ]

    def loop_at(self, pilot: Pilot, point: Point) -> Loop:
        loop, link = (
            self.loop,
            {point.axis: point.value} if point.axis in ("jitter_ms", "loss") else {},
        )
        delayed = {"delay_ms": loop.downlink.delay_ms + point.delay_ms}
        changes = {
            "uplink": loop.uplink.replace(**link),
            "downlink": loop.downlink.replace(**link, **delayed),
            "compute": pilot.compute or loop.compute,
            "observed_actions": loop.observed_actions or 0,  # the same size at every delay
        }
        return loop.model_copy(
            update=changes | ({point.axis: point.value} if point.axis and not link else {})
        )


StudyLike = Study | Mapping[str, Any] | str | os.PathLike[str]


def read_study(source: StudyLike) -> Study:
    if not isinstance(source, str | os.PathLike):
        return Study.parse(source, "study")
    path = SHIPPED.get(str(source), Path(source))
    if not path.is_file():
        raise ValueError(
            f"unknown study {str(source)!r}: choose from {', '.join(SHIPPED)}, "
            "or give the path of a TOML file"
        )
    return Study.parse(beside(read_toml(path), path.parent, _PATH_KEYS), str(source))
