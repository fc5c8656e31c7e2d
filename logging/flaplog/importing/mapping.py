"""The mapping file: which column is which channel, and how each file's clock and axes lie."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from flaplog.channels import describe
from flaplog.dialect import Hints
from flaplog.documents import parse_toml
from flaplog.naming import ACTION, COLUMNS, SI_UNITS, SIDELESS, si_unit
from flaplog.text_tables import read_utf8

MAX_MAPPING_BYTES = 1_000_000
# Each direction's axis of ours, and its sign.
DIRECTIONS = {
    **{"forward": ("x", 1), "left": ("y", 1), "up": ("z", 1)},
    **{"backward": ("x", -1), "right": ("y", -1), "down": ("z", -1)},
}
Hertz = Annotated[float, Field(gt=0, le=1e12)]
MappingLike = str | PathLike[str] | Mapping[str, Any] | None


def _channel(key: str) -> str:
    if key.lower().startswith(ACTION) and key[len(ACTION) :]:
        return ACTION + key[len(ACTION) :]
    name = SIDELESS.get(key.lower(), key.lower())
    if not (si_unit(name) or describe(name)) or name == "action":
        close = ", ".join(get_close_matches(name, SI_UNITS, 4, 0.3))
        raise ValueError(
            f"unknown channel {key!r}: choose one of docs/datasets.md{close and f' ({close}?)'}, "
            "or start a name of your own with extra_ or action_"
        )
    return name


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise ValueError(f"{name} is given twice")
        values[name] = value
    return values


class _Keys(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = _once([(str(key).lower(), value) for key, value in data.items()])
        unknown = [key for key in data if key not in cls.model_fields]
        if unknown:
            raise ValueError(
                f"unknown key {unknown[0]!r}: choose from {', '.join(cls.model_fields)}"
            )
        return data


class Column(_Keys):
    """One value under `columns`. The channel is (reading - zero) x scale x sign, in `unit`.

    A bare name or number stands for `column`, and `false` leaves the channel out.

    Attributes:
        column: A name, or a place counting from 1. By default it is the channel's name.
        array: The matrix that `column` is a place in.
        unit: By default the one in the column's name: s, ms, us, ns; deg, rad; m, cm, mm, inch, ft;
            N, kN, mN, uN, mgf, gf, kgf, lbf, ozf; g; km/h, mph, knots; and their rates and moments.
        sign: 1 or -1.
        scale: A factor that leads to SI. It needs `unit` if the column's name has another.
        zero: The reading that stands for zero.
        range: Of an action: the readings that become -1 and 1. A command holds until the next row.
    """

    column: str | int | None = None
    array: str | None = None
    unit: str | None = None
    sign: int = 1
    scale: float | None = None
    zero: float = 0.0
    range: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.sign not in (1, -1) or self.scale == 0:
            raise ValueError("sign must be 1 or -1, and scale cannot be 0")
        if self.range and self.model_fields_set & {"unit", "sign", "scale", "zero"}:
            raise ValueError("range is in the column's own numbers: give no unit, sign or scale")
        if self.range and self.range[0] == self.range[1]:
            raise ValueError("range needs two different ends")
        if isinstance(self.column, int) and self.column < 1:
            raise ValueError(f"columns count from 1, so there is no column {self.column}")
        if self.array and isinstance(self.column, str):
            raise ValueError(f"an array's column is a number, not {self.column!r}")
        return self

    def key(self, channel: str) -> str | int:
        """The column's name in a table, or its place."""
        if self.array:
            return f"{self.array}({self.column})" if self.column else self.array
        return channel if self.column is None else self.column


def _column(rule: Any) -> Any:
    if rule is False:
        return None
    return {"column": rule} if isinstance(rule, str | int) and rule is not True else rule


def _lower(word: Any) -> str:
    return str(word).lower()


def _directions(axes: tuple[str, ...]) -> tuple[str, ...]:
    axes = tuple(map(_lower, axes))
    if sorted(DIRECTIONS.get(axis, "?")[0] for axis in axes) != ["x", "y", "z"]:
        raise ValueError(
            f"say where the file's x, y and z point, at right angles, from {', '.join(DIRECTIONS)}"
        )
    return axes


def _turns(order: Any) -> tuple[str, ...]:
    listed = isinstance(order, list | tuple)
    turns = tuple(map(_lower, order) if listed else re.findall("[a-z]+", _lower(order)))
    if sorted(turns) != ["pitch", "roll", "yaw"]:
        raise ValueError(
            "name the three turns in order, each about the body's axes as they then stand: "
            '["yaw", "pitch", "roll"] is the aerospace order, also called ZYX, and '
            '["roll", "pitch", "yaw"] is XYZ. For turns about fixed axes, reverse the list'
        )
    return turns


class FileOptions(_Keys):
    """The options for reading one file. At the top of a mapping, they are every file's defaults.

    Attributes:
        columns: A `Column` for each channel. At the top, each is taken from the files that have it.
        constants: Channels that did not vary, in our axes, and in SI unless the key ends in a unit.
        sheet: A workbook's sheet, a TDMS group or a PX4 topic, or a list that is read as files.
        separator: Of a text file, where it leaves that open.
        decimal: "." or ",", likewise.
        header_row: Counting from 1, where 0 means no header.
        skip_rows: Rows of numbers to drop first, such as a load cell's offsets.
        episode_column: A column whose change starts an episode, by default `episode`.
        split_at_gaps: Let a gap in time start an episode.
        max_gap_s: The longest gap that is bridged. By default that is two rows or, for a pose,
            0.1 s but 2 to 10 frames.
        spike_m: A position this far from the track of its neighbours is a lost frame.
        rate_hz: The rate of a file with no time column.
        time_offset_s: Added to one file's time.
        low_pass_hz: A zero-phase filter, which halves the amplitude at this frequency.
        tare_s: Subtract the loads' mean between two times, counted from the first row.
        tare_file: Subtract the loads' mean in another file.
        tare_run: Subtract, row by row, the same motion run without the fluid, which is the wing's
            weight and inertia.
        axes: Where the file's x, y and z point. Unity's are `["right", "up", "forward"]`. Moments
            and attitudes follow its handedness. So do roll, pitch and yaw, unless the axes are
            ours. `vertical_velocity` and `cz` count along its vertical axis, which may point down.
        euler_order: The order of the three turns, each about the body's axes as they then stand.
            By default it is `["yaw", "pitch", "roll"]`.
        flap: "unmirrored" if both flap angles are positive upwards, or "mirrored" if the right one
            is positive downwards, as ours is. By default they are taken as ours, and are refused if
            the wings then rise and fall in turn.
    """

    columns: dict[str, Annotated[Column | None, BeforeValidator(_column)]] = {}
    constants: dict[str, float] = {}
    sheet: str | tuple[str, ...] = ()
    separator: Literal["\t", ";", "|", ",", " "] | None = None
    decimal: Literal[".", ","] | None = None
    header_row: Annotated[int, Field(ge=0)] | None = None
    skip_rows: Annotated[int, Field(ge=0)] = 0
    episode_column: str | int | None = None
    split_at_gaps: bool = False
    max_gap_s: Annotated[float, Field(ge=0)] | None = None
    spike_m: Annotated[float, Field(gt=0)] | None = None
    rate_hz: Hertz | None = None
    time_offset_s: float = 0.0
    low_pass_hz: Hertz | None = None
    tare_s: tuple[float, float] | None = None
    tare_file: Path | None = None
    tare_run: Path | None = None
    axes: Annotated[tuple[str, ...], AfterValidator(_directions)] = ("forward", "left", "up")
    euler_order: Annotated[tuple[str, ...], BeforeValidator(_turns)] = ("yaw", "pitch", "roll")
    flap: Annotated[Literal["mirrored", "unmirrored"], BeforeValidator(_lower)] | None = None

    @field_validator("columns")
    @classmethod
    def _name_channels(cls, columns: dict[str, Column | None]) -> dict[str, Column | None]:
        columns = _once([(_channel(key), rule) for key, rule in columns.items()])
        for name, rule in columns.items():
            if rule and name.startswith(ACTION) != bool(rule.range):
                raise ValueError(
                    f"{name}: each action, and nothing else, takes range = [LOW, HIGH]"
                )
        return columns

    @field_validator("constants")
    @classmethod
    def _to_si(cls, constants: dict[str, float]) -> dict[str, float]:
        pairs = []
        for key, value in constants.items():
            named = COLUMNS.match(key)
            name = _channel(named.quantity if named else key)
            name = "vertical_velocity" if name == "velocity_z" else name
            size = named.factor if named else None
            if named and size is None and not named.bare:
                raise ValueError(f"{key} has no unit that is known for {name}")
            if name == "time":
                raise ValueError("time cannot be constant: give rate_hz")
            if name.startswith(ACTION):
                raise ValueError("an action cannot be constant: leave it out")
            if size is None and value and (si_unit(name) or "").startswith("rad"):
                raise ValueError(f"{key} needs a unit in its name, such as _deg")
            pairs.append((name, value * (size or 1.0)))
        return _once(pairs)

    @property
    def hints(self) -> Hints:
        return Hints(self.separator, self.decimal, self.header_row, self.skip_rows)

    def over(self, base: "FileOptions") -> "FileOptions":
        """These options, with those of `base` where none is given."""
        given = {
            name: getattr(options, name)
            for options in (base, self)
            for name in options.model_fields_set & FileOptions.model_fields.keys()
        }
        given["columns"] = base.columns | self.columns
        given["constants"] = base.constants | self.constants
        return FileOptions.model_construct(**given)


class ImportMapping(FileOptions):
    """The top of a mapping, which also takes every key of `FileOptions`.

    Attributes:
        resample_hz: The dataset's rate, by default that of the slowest file.
        align_starts: Joined files began together, whatever their clocks say.
        airborne_above_m: The channel `airborne` is 1 above this height.
        episode_rows: Cut long recordings into episodes. Training needs three whole ones, and a
            remainder is never held out.
        files: `FileOptions` by a pattern of file names, as in the shell. A sheet is matched as
            "book.xlsx:Sheet".
    """

    resample_hz: Hertz | None = None
    align_starts: bool = False
    airborne_above_m: float | None = None
    episode_rows: Annotated[int, Field(ge=2)] | None = None
    files: dict[str, FileOptions] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.time_offset_s:
            raise ValueError('time_offset_s moves one file: put it under [files."NAME"]')
        return self

    def matching(self, *names: str) -> list[str]:
        return [
            pattern
            for pattern in self.files
            if any(pattern == name or fnmatchcase(name.lower(), pattern.lower()) for name in names)
        ]

    def own_options(self, *names: str) -> FileOptions:
        """What the tables under `files` say of a file with these names. Later ones win."""
        options = FileOptions()
        for pattern in self.matching(*names):
            options = self.files[pattern].over(options)
        return options


def load_mapping(source: MappingLike) -> tuple[ImportMapping, Path]:
    """A mapping from a TOML file or a dict, and the folder that paths in it start from."""
    name = "mapping"
    folder = Path()
    data = source or {}
    if isinstance(source, str | PathLike):
        name = str(source)
        folder = Path(source).parent
        if Path(source).stat().st_size > MAX_MAPPING_BYTES:
            raise ValueError(f"{name}: a mapping may hold at most {MAX_MAPPING_BYTES:,} bytes")
        data = parse_toml(read_utf8(Path(source)), name)
    try:
        return ImportMapping.model_validate(data), folder
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ")
        raise ValueError(": ".join(filter(None, (name, place, cause)))) from None
