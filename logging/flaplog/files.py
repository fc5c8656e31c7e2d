"""Writing a file or a folder whole or not at all."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO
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


def made_elsewhere(make: Callable[[Path], Any]) -> tuple[Any, dict[str, bytes]]:
    """What `make(folder)` returns and the files that it writes, for a machine with another disk."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch) / "out"
        result, files = make(folder), filter(Path.is_file, folder.rglob("*"))
        return result, {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def new_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """A folder that appears with all of these files, or not at all."""
    refuse_existing(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", suffix=".partial", dir=path.parent) as scratch:
        draft = Path(scratch) / "out"
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        draft.rename(path)
