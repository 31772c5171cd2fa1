"""Validation, indexing, labels, parallelism and atomic files."""

from skspeaker.utils._atomic_files import lock_file, open_atomically
from skspeaker.utils._control_characters import CONTROL_CHARACTER_PATTERN, escape_control_characters
from skspeaker.utils._file_version import get_file_version
from skspeaker.utils._indexing import (
    group_indices,
    sample_indices_evenly,
    sample_speaker_indices,
    select_indices,
    subsample_evenly,
)
from skspeaker.utils._labels import (
    broadcast_labels,
    check_classes,
    check_labels,
    check_name,
    check_sessions,
    compute_target_mask,
    find_labels,
    get_enrolled_indices,
    normalize_labels,
)
from skspeaker.utils._parallel import label_progress, map_blocks, map_items, map_on_threads, show_progress
from skspeaker.utils._validation import check_count, check_indices, check_option, check_range

__all__ = [
    "CONTROL_CHARACTER_PATTERN",
    "broadcast_labels",
    "check_classes",
    "check_count",
    "check_indices",
    "check_labels",
    "check_name",
    "check_option",
    "check_range",
    "check_sessions",
    "compute_target_mask",
    "escape_control_characters",
    "find_labels",
    "get_enrolled_indices",
    "get_file_version",
    "group_indices",
    "label_progress",
    "lock_file",
    "map_blocks",
    "map_items",
    "map_on_threads",
    "normalize_labels",
    "open_atomically",
    "sample_indices_evenly",
    "sample_speaker_indices",
    "select_indices",
    "show_progress",
    "subsample_evenly",
]
