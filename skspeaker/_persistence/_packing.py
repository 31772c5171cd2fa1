"""Serialize an object's state with a checksum, and without references to private modules.

The state is pickled separately, with classes under their stable names and NamedTuple fields by name.
The checksum of the resulting bytes is verified before they are unpickled.
"""

import copyreg
import io
import pickle
import zlib
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import TypedDict

import numpy as np

from skspeaker._persistence._stable_names import get_stable_name, resolve_stable_name

CORRUPT_MODEL_MESSAGE = (
    "The saved model is corrupt: it failed the integrity check. Restore it from a backup, or fit it again."
)

_PICKLE_PROTOCOL = 4  # protocol 5 can restore arrays as read-only
_MIN_ATTACHMENT_BYTES = 2**16  # joblib's per-array overhead exceeds the cost of copying a smaller array

#: Objects left to the outer pickler: joblib can memory-map large arrays, and cloudpickle can send a
#: worker classes and functions that it cannot import.
Attachment = np.ndarray | type | FunctionType | ModuleType


class PackedState(TypedDict):
    """The serialized state of an object."""

    contents: bytes
    attachments: list[Attachment]  #: `contents` refers to them by index
    checksum: int


def pack_state(state: object, header: str, inline_class: type) -> PackedState:
    """Serialize `state`. The checksum also covers `header`, which identifies the format and class.

    Nested instances of `inline_class` are pickled directly, bypassing their own `__reduce_ex__`.
    """
    file = io.BytesIO()
    pickler = _StatePickler(file, inline_class)
    pickler.dump(state)
    contents, attachments = file.getvalue(), pickler.attachments
    checksum = _compute_checksum(header, contents, attachments)
    return PackedState(contents=contents, attachments=attachments, checksum=checksum)


def unpack_state(
    packed: PackedState, header: str, wrap_class: Callable[[type], type] | None = None
) -> object:
    """Deserialize a state that was packed with `header`, or raise a ValueError if it is corrupt.

    A migration passes `wrap_class`, whose result is instantiated in place of each class in the state.
    """
    try:
        is_intact = packed["checksum"] == _compute_checksum(header, packed["contents"], packed["attachments"])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(CORRUPT_MODEL_MESSAGE) from error
    if not is_intact:
        raise ValueError(CORRUPT_MODEL_MESSAGE)
    return _StateUnpickler(packed, wrap_class).load()


def _compute_checksum(header: str, contents: bytes, attachments: list[Attachment]) -> int:
    """Return a CRC-32, which detects every single-bit error and misses others with probability 2**-32."""
    checksum = zlib.crc32(contents, zlib.crc32(header.encode()))
    for attachment in attachments:
        if isinstance(attachment, np.ndarray):
            checksum = zlib.crc32(np.ascontiguousarray(attachment).data, checksum)
            description = f"{attachment.dtype.str} {attachment.shape}"
        else:
            description = attachment.__name__  # excludes the module, which may change between releases
        checksum = zlib.crc32(description.encode(), checksum)
    return checksum


def _is_attachable(array: np.ndarray) -> bool:
    """Return whether `array` is large and of a native numeric dtype, which picklers preserve exactly."""
    if array.nbytes < _MIN_ATTACHMENT_BYTES or type(array) not in (np.ndarray, np.memmap):
        return False
    return array.dtype.kind in "iuf" and array.dtype.isnative


class _StatePickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, inline_class: type) -> None:
        super().__init__(file, _PICKLE_PROTOCOL)
        self.attachments: list[Attachment] = []
        self._inline_class = inline_class
        self._references: dict[int, str | int] = {}

    def persistent_id(self, value: object) -> str | int | None:
        """Return the stable name or attachment index of `value`, or None to pickle it normally."""
        if not isinstance(value, Attachment):
            return None
        if isinstance(value, np.ndarray) and not _is_attachable(value):
            return None
        if id(value) not in self._references:
            name = get_stable_name(value) if callable(value) else None
            self._references[id(value)] = name or len(self.attachments)
            if name is None:
                self.attachments.append(value)
        return self._references[id(value)]

    def reducer_override(self, value: object) -> str | tuple:
        cls = type(value)
        if isinstance(value, self._inline_class):
            return object.__reduce_ex__(value, _PICKLE_PROTOCOL)
        if isinstance(value, tuple) and hasattr(value, "_asdict") and get_stable_name(cls):
            return copyreg.__newobj_ex__, (cls, (), value._asdict())  # type: ignore[attr-defined]
        return NotImplemented


class _StateUnpickler(pickle.Unpickler):
    def __init__(self, packed: PackedState, wrap_class: Callable[[type], type] | None) -> None:
        super().__init__(io.BytesIO(packed["contents"]))
        self._attachments = packed["attachments"]
        self._wrap_class = wrap_class

    def persistent_load(self, reference: str | int) -> object:
        value = resolve_stable_name(reference) if isinstance(reference, str) else self._attachments[reference]
        return self._wrap_class(value) if self._wrap_class and isinstance(value, type) else value
