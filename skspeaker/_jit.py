"""The `kernel` decorator: numba compilation, with a disk cache keyed on transitive dependencies."""

import hashlib
import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import joblib
import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import is_jitted

_OPTIONS: dict = {
    "nogil": True,
    "error_model": "numpy",
    # Allow reassociation, so that reductions vectorize, but preserve infinities and NaN.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,  # no kernel is passed as a value, and the wrapper takes time to compile
    # Otherwise callers link to whichever copy of a callee loaded first, and copies round differently.
    "forceinline": True,
}
_CONSTANT_TYPES = (int, float, complex, str, tuple, np.generic, np.ndarray)

#: SHA-256 of each module that defines kernels. It is computed at import, since an upgrade may replace the
#: file while this process still runs the old code.
_source_digests: dict[str, str] = {}


def kernel(function: Callable) -> Callable:
    """Decorate `function` to be JIT-compiled on first call, as a serial kernel that releases the GIL."""
    compiled = numba.njit(**_OPTIONS)(function)
    # If the source is unreadable or no cache directory is writable, each process compiles the kernel.
    with suppress(OSError, RuntimeError):
        source = Path(function.__code__.co_filename).read_bytes()
        _source_digests[function.__module__] = hashlib.sha256(source).hexdigest()
        compiled._cache = _KernelCache(function)
    return compiled


class _KernelCache(FunctionCache):
    """Extends numba's cache key, which covers only the kernel's source file, to callees and constants."""

    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, signature: tuple, compiled: object) -> None:
        with suppress(OSError):  # on a full or read-only disk, the next process compiles again
            super().save_overload(signature, compiled)

    def load_overload(self, signature: tuple, context: object) -> object:
        compiled = super().load_overload(signature, context)
        if compiled is None:
            _log_compilation_once()
        return compiled

    def _index_key(self, signature: tuple, codegen: object) -> tuple:
        dependencies = [_OPTIONS, *_iter_dependencies(self._py_func, visited=set())]
        return *super()._index_key(signature, codegen), joblib.hash(dependencies)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Treats an unreadable or corrupt file as a cache miss. Corrupt machine code could crash the process."""

    def save(self, key: tuple, data: object) -> None:
        super().save(key, (key, data))

    def load(self, key: tuple) -> object:
        # numba writes the index first, so after a failed write it may point to the data of another key.
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _load_index(self) -> dict:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: dict) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> Any:
        with suppress(OSError):
            checksum, _, payload = Path(self._data_path(name)).read_bytes().partition(b"\n")
            if checksum == self._compute_checksum(payload):
                return pickle.loads(payload)
        return None

    def _save_data(self, name: str, data: object) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(self._compute_checksum(payload) + b"\n" + payload)

    def _compute_checksum(self, payload: bytes) -> bytes:
        """Include numba's version and the source stamp, so that a stale file is a miss too."""
        header = repr((self._version, self._source_stamp)).encode()
        return hashlib.sha256(header + payload).hexdigest().encode()


@cache
def _log_compilation_once() -> None:
    logging.getLogger("skspeaker").warning(
        "skspeaker: compiling kernels for this CPU, which takes some seconds. They are cached for later runs."
    )


def _iter_dependencies(function: Callable, visited: set[Callable]) -> Iterator[object]:
    """Yield the source digests and constants that `function` and its callees depend on."""
    visited.add(function)
    yield _source_digests.get(function.__module__)
    for value in _resolve_names(function.__globals__, _find_referenced_names(function.__code__)):
        if is_jitted(value):
            if value.py_func not in visited:
                yield from _iter_dependencies(value.py_func, visited)
        elif isinstance(value, _CONSTANT_TYPES):
            yield value
        else:  # such as an intrinsic of `_simd`
            yield _source_digests.get(getattr(value, "__module__", ""))


def _find_referenced_names(code: CodeType) -> list[str]:
    """Return the global and attribute names in `code`, including those in nested code objects."""
    inner_codes = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [
        *code.co_names,
        *(name for inner_code in inner_codes for name in _find_referenced_names(inner_code)),
    ]


def _resolve_names(namespace: dict, names: list[str]) -> list:
    """Look up `names` in `namespace`, and in the modules among them, as in ``mixture.expand_frames``."""
    values = [namespace[name] for name in names if name in namespace]
    modules = [vars(value) for value in values if isinstance(value, ModuleType)]
    return values + [module[name] for module in modules for name in names if name in module]
