"""Where a workflow leaves its results."""

import itertools
import os
from pathlib import Path


def result_folder(out: str | os.PathLike[str] | None, default: str) -> Path:
    """`out`, if it is new or empty and can be written; or else the first free `default`-N."""
    names = (Path(default if k == 1 else f"{default}-{k}") for k in itertools.count(1))
    folder = next(name for name in names if not name.exists()) if out is None else Path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists already: choose a new folder, or remove it")
    parent = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise PermissionError(f"cannot create {folder}: {parent} is not a writable folder")
    return folder
