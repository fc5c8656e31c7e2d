"""Writing one file whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4


def refuse_existing(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise FileExistsError(f"{path} exists already: choose another path, or remove it")


@contextmanager
def new_file(path: str | PathLike[str], *, replace: bool = False) -> Iterator[BinaryIO]:
    """A file that appears at `path` only once the block has ended without an error."""
    path = Path(path)
    if not replace:
        refuse_existing(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{path.name}.{uuid4().hex[:8]}.partial")
    try:
        with scratch.open("xb") as file:
            yield file
        if not replace:
            refuse_existing(path)  # it may have appeared during a long write
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
