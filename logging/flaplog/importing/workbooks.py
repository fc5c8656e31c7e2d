"""The sheets of a workbook as tables."""

import io
import zipfile
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from flaplog.dialect import NoDataError
from flaplog.importing.formats import reading
from flaplog.importing.mapping import FileOptions
from flaplog.tables import Table
from flaplog.text_tables import parse_table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DAY = 86400


def chosen(path: Path, names: Iterable[str], options: FileOptions) -> list[str]:
    """The sheets, groups or topics that the mapping names."""
    wanted = (options.sheet,) if isinstance(options.sheet, str) else options.sheet
    sheets = {name.strip().casefold(): name for name in names}
    odd = [name for name in wanted if name.strip().casefold() not in sheets]
    if odd:
        raise ValueError(f"{path} has no sheet {odd[0]!r}; it has {[*sheets.values()]}")
    return [sheets[name.strip().casefold()] for name in wanted]


def only(path: Path, tables: dict[str, Table]) -> dict[str, Table]:
    """A file's one table, where the mapping names none."""
    if not tables:
        raise NoDataError(f"{path} holds no data: no sheet has rows of numbers near its top")
    if len(tables) > 1:
        raise ValueError(
            f"{path} has data on several sheets: name one or a list in the mapping, as in "
            f"sheet = {next(iter(tables))!r}. It has {[*tables]}"
        )
    return tables


def read_sheets(path: Path, options: FileOptions) -> dict[str, Table]:
    """The tables on the mapping's sheets or, if none is named, on the only sheet that has one."""
    from python_calamine import CalamineWorkbook

    with reading(path):
        book = CalamineWorkbook.from_path(path)
    tables = {}
    with book:
        wanted = chosen(path, book.sheet_names, options)
        for name in wanted or book.sheet_names:
            with reading(path):
                rows = _rows(book, name)
                if any(isinstance(cell, time | datetime | timedelta) for r in rows for cell in r):
                    rows = _with_exact_times(path, name, rows)
            # As text, a sheet gets the same search for its header as any other table.
            text = "".join("\t".join(map(_cell, row)) + "\n" for row in rows).encode()
            label = f"{path}:{name}" if wanted else str(path)
            try:
                tables[name] = parse_table(text, label, options.hints._replace(separator="\t"))
            except NoDataError:
                if wanted:
                    raise
    return tables if wanted else only(path, tables)


def _rows(book: Any, name: str) -> list[list[Any]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return list(sheet.to_python(skip_empty_area=False, preserve_errors=True))


def _with_exact_times(path: Path, name: str, rows: list[list[Any]]) -> list[list[Any]]:
    """Restore the times that Calamine rounds to 1 ms.

    Without a workbook's styles, it gives them as days.
    """
    from python_calamine import CalamineWorkbook

    if not zipfile.is_zipfile(path):
        return rows
    bare = io.BytesIO()
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(bare, "w") as copy:
        for member in book.namelist():
            if not member.startswith("xl/styles."):
                copy.writestr(member, book.read(member))
    bare.seek(0)
    days = _rows(CalamineWorkbook.from_filelike(bare), name)
    return [[*map(_exact, *pair)] for pair in zip(rows, days, strict=True)]


def _exact(cell: Any, days: Any) -> Any:
    if not isinstance(days, float) or not isinstance(cell, time | date | timedelta):
        return cell
    if not isinstance(cell, date):
        return timedelta(days=days)
    cell = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
    rounded = (cell - datetime.combine(cell, time())).total_seconds()
    return cell + timedelta(seconds=(days % 1 * _DAY - rounded + _DAY / 2) % _DAY - _DAY / 2)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, timedelta):  # whose own text would begin with "1 day"
        hours, rest = divmod(value, timedelta(hours=1))
        return f"{hours}:{str(rest)[2:]}"
    return " ".join(str(getattr(value, "value", value)).replace('"', "").split())  # .value: #N/A
