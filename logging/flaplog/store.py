"""A Zarr store that refuses lost and damaged chunks, where Zarr would fill them in."""

from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import LocalStore

from flaplog.layout import verified


class CheckedStore(LocalStore):
    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        value = await super().get(key, prototype, byte_range)
        if key.rpartition("/")[2].startswith("c."):
            verified(None if value is None else value.to_bytes(), self.root / key)
        return value
