"""A Zarr store that refuses lost and damaged chunks, where Zarr would fill them in."""

from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import LocalStore

from flaplog.layout import DatasetError, checksum


class CheckedStore(LocalStore):
    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        value = await super().get(key, prototype, byte_range)
        if key.rpartition("/")[2].startswith("c."):
            if value is None:
                raise DatasetError(f"the dataset is damaged: {self.root / key} is missing")
            content = value.to_bytes()
            if len(content) <= 4 or checksum(content[:-4]) != content[-4:]:
                raise DatasetError(f"the dataset is damaged: {self.root / key} fails its checksum")
        return value
