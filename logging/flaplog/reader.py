"""Opening a dataset."""

from __future__ import annotations

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from flaplog.layout import METADATA, DatasetError, Layout, read_attributes

if TYPE_CHECKING:
    import xarray as xr


def open(path: str | PathLike[str]) -> xr.Dataset:
    """The committed episodes, as a lazy dataset over (episode, step).

    Values are read each time they are asked for; `.load()` keeps them. Reading a missing or
    corrupt chunk raises a `DatasetError` that names its file.
    """
    path = Path(path)
    read_attributes(path)

    import xarray as xr

    from flaplog.store import CheckedStore

    store = CheckedStore(path.absolute(), read_only=True)
    try:
        # Naming the backend's class spares the search of every installed package for others.
        return xr.open_dataset(
            store,  # type: ignore[arg-type]
            engine=xr.backends.ZarrBackendEntrypoint,
            consolidated=True,
            zarr_format=3,
            cache=False,
        )
    except (ValueError, KeyError, TypeError) as error:
        raise DatasetError(f"{path / METADATA} is damaged ({error!r})") from error


def blocks(data: xr.Dataset) -> Iterator[tuple[int, xr.Dataset]]:
    """A dataset a chunk of episodes at a time, still lazy, and the index of each block's first.

    A block ends at the last row of its longest episode.
    """
    size = Layout(data.sizes["step"]).chunk_episodes
    length = data["length"].values
    for first in range(0, len(length), size):
        episodes = slice(first, first + size)
        yield first, data.isel(episode=episodes, step=slice(length[episodes].max()))
