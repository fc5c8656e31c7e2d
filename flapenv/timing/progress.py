"""Fly what a study asks for, and keep each batch, so that an interrupted study can go on."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from flapenv.timing.sweep import Flier, Line, Piece, Row, Wanted
from flapenv.workers import Map
from flaplog.files import lock, new_file

FOLDER = "flights.partial"


class Progress:
    """A study's course follows from its flights alone, so to resume is to read them again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def kept(self, key: object, make: Callable[[], Any]) -> Any:
        path = self._path(key)
        if not path.exists():
            text = json.dumps(make())
            with new_file(path) as file:
                file.write(text.encode())
        try:
            return json.loads(path.read_bytes())
        except ValueError:
            raise ValueError(f"{path} is damaged: remove it, and resume") from None

    def fly(self, plans: Sequence[Iterator[Wanted]], map_jobs: Map, shown: bool) -> None:
        """Take all plans to their ends side by side, so that workers can share each round."""
        with tqdm(desc="timing", unit=" flights", leave=False, disable=not shown or None) as bar:
            while rounds := [each for plan in plans if (each := next(plan, None)) is not None]:
                batches = _batches([one for wanted in rounds for one in wanted])
                keys = [(*_identity(line.flier), pieces) for line, pieces in batches]
                new = [k for k, key in enumerate(keys) if not self._path(key).exists()]
                flown = map_jobs(_fly, [(batches[k][0].flier, batches[k][1]) for k in new])
                for key, (line, pieces) in zip(keys, batches, strict=True):
                    for piece, found in zip(pieces, self.kept(key, flown.__next__), strict=True):
                        line.add(piece.point.delay_ms, found)
                        bar.update(piece.seeds)

    def _path(self, key: object) -> Path:
        return self._folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"


@contextlib.contextmanager
def open_progress(out: Path, settings: dict[str, Any], resume: bool) -> Iterator[Progress]:
    """Within `out`, from which it is removed once the block has ended without an error."""
    folder = out / FOLDER
    if any(folder.glob("*.json")) and not resume:
        raise FileExistsError(
            f"{out} holds an interrupted study: resume it, or choose a new folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    held, progress = lock(folder / ".lock", f"another study is running in {out}"), Progress(folder)
    try:
        then, now = progress.kept("settings", lambda: settings), json.loads(json.dumps(settings))
        if changed := [name for name in now | then if now.get(name) != then.get(name)]:
            raise ValueError(f"the study in {out} began with other {changed[0]} settings")
        yield progress
    finally:
        held.release()
    shutil.rmtree(folder)


def _identity(flier: Flier) -> tuple[Any, ...]:
    """What tells it from the study's others."""
    pilot = flier.pilot
    return flier.name, [pilot.options.get(name) for name in pilot.tune], flier.config["surrogate"]


def _batches(wanted: Wanted) -> list[tuple[Line, list[Piece]]]:
    batches: list[tuple[Line, list[Piece]]] = []
    for line, delay, seeds in wanted:
        for piece in line.missing(delay, seeds):
            joins = batches and batches[-1][0] is line
            if not joins or sum(p.seeds for p in (*batches[-1][1], piece)) > line.flier.batch:
                batches.append((line, []))
            batches[-1][1].append(piece)
    return batches


def _fly(job: tuple[Flier, list[Piece]]) -> list[Row]:
    return job[0].fly(job[1])
