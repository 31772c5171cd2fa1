"""The saved format: stable class names, checksummed state, and the renames of format 3."""

from skspeaker._persistence._packing import CORRUPT_MODEL_MESSAGE, PackedState, pack_state, unpack_state
from skspeaker._persistence._renames import find_renamed_tags, rename_fields, rename_state
from skspeaker._persistence._stable_names import get_stable_name, register_tag, resolve_stable_name

__all__ = [
    "CORRUPT_MODEL_MESSAGE",
    "PackedState",
    "find_renamed_tags",
    "get_stable_name",
    "pack_state",
    "register_tag",
    "rename_fields",
    "rename_state",
    "resolve_stable_name",
    "unpack_state",
]
