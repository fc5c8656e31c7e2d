"""How a text table is written: its separator, its decimal mark, and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from flaplog.units import is_unit, with_unit

SPACES = " "
SEPARATORS = ("\t", ";", "|", ",", SPACES)
# A line that starts with #, unless that is a spreadsheet's #N/A, #DIV/0! or ####.
COMMENT = r'(?m)^[ \t"]*#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])[^\r\n]*'
GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")  # 1,250 and 1.250 have two readings each
_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d+)*\.?|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.I)
# Numbers that another separator parts. Spaces between thousands, as in 1 250, part none.
_NUMBERS = re.compile(
    r"(?!-?\d{1,3}( \d{3})+([.,]\d+)?$)[-+\d.,]+(e[-+]?\d+)?([ \t;|]+[-+\d.,e]+)+", re.I
)
_STAMP = re.compile(r"\d+[-/.:]\d+[-/.:]\d|\d+:\d\d\b")  # a date, or a time of day
_WORD = re.compile(r"(?!#[A-Z]|n/?a$|null$|none$).*[^\W\d]", re.I)


class NoDataError(ValueError):
    """A file or sheet without a table of numbers."""


class Hints(NamedTuple):
    """What a user has settled. None is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    skip_rows: int = 0  # rows that will be dropped, and so need not be whole


class Dialect(NamedTuple):
    separator: str
    decimal: str
    names: list[str]
    first: int  # the index of the first line under the header
    width: int  # of a row, with any empty cells at its end
    lead: int  # the first column that a usual row has a number in


def records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == SPACES:
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(records([line[: csv.field_size_limit()]], separator))]


def numbers(cells: list[str]) -> tuple[int, ...]:
    return tuple(i for i, cell in enumerate(cells) if _NUMBER.fullmatch(cell))


def find_dialect(path: str, lines: list[str], hints: Hints) -> Dialect:
    """From a file's first lines."""
    separator, decimal, header_row, _ = hints
    data = ["" if i < (header_row or 0) else re.sub(COMMENT, "", x) for i, x in enumerate(lines)]
    separator = separator or _separator(data, decimal)
    rows = [split(line, separator) if line.strip() else [] for line in data]

    # The usual row is the shape that holds the most numbers.
    weights: Counter[tuple[int, tuple[int, ...]]] = Counter()
    held = [numbers(cells) for cells in rows]
    for cells, places in zip(rows, held, strict=True):
        if places:
            weights[len(cells), places] += len(places) ** 2 * 100 // sum(map(bool, cells))
    if not weights:
        raise NoDataError(f"{path} holds no data: no rows of numbers near its top")
    width, numeric = max(weights, key=weights.__getitem__)
    usual = [i for i, places in enumerate(held) if set(numeric) <= set(places)]
    if len(numeric) == 1 and len(usual) < 3 and sum(map(any, rows)) > len(usual) + 1:
        raise NoDataError(f"{path} holds no data: a number or two among words are notes")
    first = next(i for i in usual if len(rows[i]) == width)

    def heading(i: int) -> list[str]:
        line = re.sub(r'^(\s*"?)[#%]', r"\1", lines[i]) if marked[i] else lines[i]
        if separator != SPACES:
            return split(line, separator)
        # A unit in brackets stays with its name.
        cells = re.findall(r'"[^"]*"|[^\s(\[]+ ?[(\[][^()\[\]]*[)\]]\S*|\S+', line)
        return [cell.strip('"') for cell in cells]

    def fits(cells: list[str]) -> bool:
        return filled(rows[first]) <= len(cells) and filled(cells) <= width

    def could_name(i: int) -> bool:
        cells = heading(i)
        enough = sum(map(bool, cells)) >= min(2, len(numeric))
        worded = numeric[0] not in numbers(cells) and any(map(is_word, cells))
        pairs = zip(cells, rows[first], strict=False)
        stamped = any(_STAMP.match(cell) and _STAMP.match(usual) for cell, usual in pairs)
        return enough and worded and not stamped and (fits(cells) or not marked[i])

    def merit(i: int) -> tuple[bool, bool, bool, int]:
        """One that fits, is mostly words, is no comment, and is nearest to the numbers."""
        cells = heading(i)
        return fits(cells), 2 * len(numbers(cells)) < len(numeric), not marked[i], i

    marked = [bool(re.match(COMMENT, line)) or line.startswith("%") for line in lines]
    if header_row is None:
        above = sorted(filter(could_name, range(first)), key=merit)
        if len(above) > 1 and above[-2] < above[-1] and fits(heading(above[-2])):
            above = above[:-1] if _are_units(heading(above[-1])) else above
        header_row = above[-1] + 1 if above else 0

    names = heading(header_row - 1) if header_row else [""] * filled(rows[first])
    if width == 1 and separator == SPACES:  # a lone column's name may have several words
        names = [" ".join(names)]
    if not fits(names):
        raise ValueError(
            f"{path}: the header in row {header_row} has {filled(names)} name(s), but row "
            f"{first + 1} has {filled(rows[first])} cells. Say which is meant with header_row (0 "
            "for none) or separator in a mapping; decimal commas need a separator such as ;"
        )
    if header_row:
        start = next(i for i in range(header_row, first + 1) if any(heading(i)))
        if start < first and _are_units(units := heading(start)):
            if separator == SPACES and len(units) != len(names):
                raise ValueError(f"{path}, row {start + 1}: these units are not one for each name")
            names = [
                with_unit(*pair) for pair in zip(names, units + [""] * len(names), strict=False)
            ]
            header_row = start + 1
        first = header_row
    else:
        for i in range(first - 1, -1, -1):  # a row that lacks a number is not a title
            if any(map(is_word, (rows[i][k] for k in numeric if k < len(rows[i])))):
                break
            first = i if 2 * len(rows[i]) > width and held[i] else first
    names = names[:width] + [""] * (max(numeric) + 1 - len(names))
    names = [name or f"column {i + 1}" for i, name in enumerate(names)]
    decimal = decimal or _decimal(
        [(k, rows[i][k]) for i in range(first, len(rows)) for k in held[i]], separator
    )
    if len(top := split(lines[first], separator)) > width + 1 and not marked[first]:
        raise ragged(path, first + 1, len(top), len(names))  # pandas checks only later rows
    return Dialect(separator, decimal, names, first, width, numeric[0])


def ragged(path: str, row: int, cells: int, columns: int) -> ValueError:
    hint = " (decimal commas need another separator, such as ;)" * (cells > columns)
    fault = "more" if cells > columns else "fewer"
    return ValueError(f"{path}, row {row}: it has {fault} cells than the other rows{hint}")


def is_word(cell: str) -> bool:
    return bool(_WORD.match(cell)) and not _NUMBER.fullmatch(cell) and not cell[:1].isdigit()


def filled(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def _are_units(cells: list[str]) -> bool:
    given = [cell for cell in cells if cell not in ("", "1")]
    sample = numbers(given) or any(
        cell[0] == "#" or _STAMP.match(cell) for cell in given if cell != "#"
    )
    return not sample and 0 < len(given) <= 2 * sum(map(is_unit, given))


def _separator(lines: list[str], decimal: str | None) -> str:
    """The first that parts the rows into numbers, however many titles another one parts."""

    def rows(separator: str) -> float:
        parted = (split(line, separator) for line in lines if separator in line + SPACES)
        return sum(
            0.1 if is_word(row[0]) else 1  # most such lines are notes, as "Rate: 100"
            for row in parted
            if any(map(_NUMBER.fullmatch, row)) and not any(map(_NUMBERS.fullmatch, row))
        )

    counts, enough = {}, sum(bool(line.strip()) for line in lines)
    for separator in SEPARATORS:
        counts[separator] = rows(separator)
        if 2 * counts[separator] >= enough:
            break
    found = next(s for s in counts if 2 * counts[s] >= max(counts.values()))
    # One column with decimal commas looks like two of whole numbers, but for its header.
    lone = [i for i, line in enumerate(lines) if re.fullmatch(r"-?\d+(,\d+)?([eE].\d+)?", line)]
    if found == "," and len(lone) >= counts[","] > 0:
        header = "\n".join(lines[: lone[0]]).strip().rpartition("\n")[2]
        if decimal == "," or ("," not in header and re.search(r"[_(\[]", header)):
            return ";"
    return found


def _decimal(cells: list[tuple[int, str]], separator: str) -> str:
    """Where 1,250 or 1.250 could be either, the other mark, so that the cell is refused."""
    clear = "".join(cell for _, cell in cells if not GROUPED.fullmatch(cell))
    if "," in clear or "." in clear:
        return "," if clear.count(",") > clear.count(".") else "."
    # A program that writes three decimals writes them on every number of the column.
    whole = {i for i, cell in cells if re.fullmatch(r"-?\d{2,3}", cell)}
    odd = [cell for i, cell in cells if i in whole and "." in cell]
    return "," if any(separator == ";" or (separator != "," and c[-1] == "0") for c in odd) else "."
