"""Opening a dataset."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from flaplog.layout import METADATA, DatasetError, read_attributes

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
