"""How the project compiles with Numba, and keeps its cache from going stale."""

import contextlib
import functools
import hashlib
import pickle
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, register_jitable

from flapenv.kernels.sources import source_hash

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No "reassoc" or "nnan": compensated sums and divergence checks must survive. Kernels never
# allocate, so reference counting (`_nrt`) would only cost time.
OPTIONS = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "_nrt": False}

# A bare literal is float64 in Numba, and would halve the speed of whatever it touches.
f32 = cast(Callable[[Any], float], np.float32)
ZERO, HALF, ONE = f32(0), f32(0.5), f32(1)


def inline(function: _Function) -> _Function:
    """A function that is compiled into its callers, and is still plain Python outside them.

    Inline every helper. One that is called instead exists twice, alone and in its caller's cache,
    and the two may fuse different multiplications: a first run would then differ from later ones.
    """
    return cast(_Function, register_jitable(forceinline=True, **OPTIONS)(function))


class _CacheFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A function's files in the cache. One that cannot be read is a miss, and is written anew."""

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # unpickling a damaged file can raise anything
            return {}

    def _load_data(self, name: str) -> Any:
        try:
            checksum, pickled = super()._load_data(name)
            return pickle.loads(pickled) if zlib.crc32(pickled) == checksum else None
        except Exception:
            return None

    def _save_data(self, name: str, data: Any) -> None:
        pickled = self._dump(data)  # damaged machine code would still unpickle, and then crash
        super()._save_data(name, (zlib.crc32(pickled), pickled))


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, kept until the function or anything that it calls changes.

    Numba's own watches only the function's file, comments included, and lets a full disk stop
    the program.
    """

    def __init__(self, function: Callable[..., Any], stamp: str) -> None:
        super().__init__(function)
        name = function.__qualname__.replace("<locals>.", "")  # which Windows would refuse
        stem = f"{name}-{stamp}.{sys.implementation.cache_tag}"
        self._cache_file = _CacheFiles(self.cache_path, stem, stamp)

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, data)


def kernel(function: _Function) -> _Function:
    """An entry point from Python: cached on disk, and free of the interpreter lock."""
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written: compile in each process
        compiled._cache = _Cache(function, _fingerprint(function.__module__))
    return cast(_Function, compiled)


def _pointer(context: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.gep(data, [arguments[1]])

    return numba.types.CPointer(array.dtype)(array, numba.types.intp), build


# pointer(array, offset) indexes like array[offset:], in compiled code only. Without an array's
# test for negative indices, loops over it vectorise and compile in half the time.
pointer = cast(Callable[[Any, int], Any], intrinsic(_pointer))


def _jump(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments[1:]])
    builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])
    return context.get_dummy_value()


def _call(context: Any, address: Any, block: Any) -> Any:
    return numba.void(numba.types.int64, block), _jump


def _call_routine(context: Any, address: Any, b: Any, table: Any, data: Any, q: Any, n: Any) -> Any:
    return numba.void(numba.int64, b, numba.int64, numba.int64, q, numba.int64), _jump


# call(address, pointer) runs machine code that takes one pointer, in compiled code only.
call = cast(Callable[[int, Any], None], intrinsic(_call))
# The same for a `routine`, whose table and data are given by their addresses.
call_routine = cast(Callable[[int, Any, int, int, Any, int], None], intrinsic(_call_routine))


def _copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cgutils.raw_memcpy(builder, *arguments, 1)
        return context.get_dummy_value()

    return numba.void(target, source, numba.types.intp), build


# copy_bytes(target, source, size) between pointers, in compiled code only. A whole row is one move.
copy_bytes = cast(Callable[[Any, Any, int], None], intrinsic(_copy))


def _prefetch(context: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        reading, second_level, data = map(ir.IntType(32), (0, 2, 1))
        given = [builder.bitcast(arguments[0], cgutils.voidptr_t), reading, second_level, data]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), given
        )
        return context.get_dummy_value()

    return numba.void(address), build


# prefetch(pointer) asks for its cache line, without waiting for it, in compiled code only.
prefetch = cast(Callable[[Any], None], intrinsic(_prefetch))


class Compiled:
    """Called, it gives the address of its function's machine code. It compiles on demand."""

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        self.__module__, self._name = function.__module__, function.__qualname__
        self._function, self._arguments = function, arguments
        self._stamp = _fingerprint(function.__module__)

    @functools.cached_property
    def _code(self) -> Any:
        made = CFunc(self._function, (self._arguments, numba.void), locals={}, options=OPTIONS)
        with contextlib.suppress(RuntimeError):
            made._cache = _Cache(self._function, self._stamp)
        made.compile()
        return made

    def __call__(self) -> int:
        return int(self._code.address)

    def __reduce__(self) -> str:
        return self._name


_FLOATS, _WHOLES = map(numba.types.CPointer, (numba.float32, numba.int64))


def callback(function: Callable[[Any], None]) -> Compiled:
    """For `call`: a function of a float32 pointer."""
    return Compiled(function, _FLOATS)


def routine(function: Callable[[Any, Any, Any, Any, int], None]) -> Compiled:
    """For `call_routine`: a function of a block, a table, data, its queues and their depth."""
    return Compiled(function, _FLOATS, _WHOLES, _FLOATS, _FLOATS, numba.int64)


def _fingerprint(root: str) -> str:
    """A hash of the source and constants of a module and of every one of ours that it uses."""
    digest = hashlib.sha256()
    found = [root]
    for name in found:
        module = sys.modules[name]
        digest.update(source_hash(Path(str(module.__file__))))
        for value in vars(module).values():
            if isinstance(value, int | float | np.number):
                digest.update(repr(value).encode())
            elif isinstance(value, ModuleType | FunctionType | type):
                used = value.__name__ if isinstance(value, ModuleType) else value.__module__
                if used.startswith("flapenv.") and used not in found:
                    found.append(used)
    return digest.hexdigest()[:16]
