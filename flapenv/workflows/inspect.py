"""Summarize a dataset and write the page of its checks."""

from os import PathLike
from pathlib import Path
from typing import Any

import flaplog
from flapenv.report.dataset import TITLE, dataset_page
from flaplog.files import refuse_existing
from flaplog.survey import survey


def inspect(path: str | PathLike[str], out: str | PathLike[str] | None = None) -> dict[str, Any]:
    """The summary of a dataset. Its page goes to `out`, by default NAME.html beside NAME.zarr.

    The page of an earlier inspection is replaced; any other file is refused.
    """
    data = flaplog.open(path)
    folder = Path(path).resolve()
    out = Path(out or folder.with_name(f"{folder.name.removesuffix('.zarr')}.html"))
    if not (again := _is_inspection(out)):
        refuse_existing(out)
    found = survey(data)
    dataset_page(folder.name, found).write(out, replace=again)
    return {"path": str(path), "page": str(out), **found.summary}


def _is_inspection(page: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return f"<title>{TITLE}".encode() in file.read(256)
