"""Where a workflow leaves its results, and in what form."""

import itertools
import json
import os
from pathlib import Path
from typing import Any

from flaplog.files import refuse_occupied


def result_folder(out: str | os.PathLike[str] | None, default: str) -> Path:
    """`out`, if it is new or empty and can be written; or else the first free `default`-N."""
    names = (Path(default if k == 1 else f"{default}-{k}") for k in itertools.count(1))
    folder = next(name for name in names if not name.exists()) if out is None else Path(out)
    refuse_occupied(folder)
    return folder


def to_json(result: dict[str, Any], indent: int | None = 1) -> str:
    """JSON has no NaN or Infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None), indent=indent)
