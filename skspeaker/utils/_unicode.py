"""Canonically equivalent Unicode labels, such as the decomposed (NFD) file names of macOS."""

import unicodedata

import numpy as np

_FIRST_COMBINING_CODE_POINT = 0x300  # a string of lower code points is already in NFC


def normalize_nfc(label: str) -> str:
    """Return the NFC form of `label`, which all canonically equivalent strings share."""
    return unicodedata.normalize("NFC", label)


def may_need_normalization(labels: np.ndarray) -> bool:
    """Return whether any label contains a code point that NFC normalization could affect."""
    if labels.dtype.kind != "U":
        return False
    return bool(np.ascontiguousarray(labels).view(np.uint32).max(initial=0) >= _FIRST_COMBINING_CODE_POINT)


def merge_equivalent_labels(labels: np.ndarray) -> np.ndarray:
    """Convert labels that occur in several equivalent forms to NFC, and leave the others unchanged."""
    if not may_need_normalization(labels):
        return labels
    unique_labels, inverse = np.unique(labels, return_inverse=True)
    normalized = np.array([normalize_nfc(label) for label in unique_labels.tolist()])
    _, groups, n_variants = np.unique(normalized, return_inverse=True, return_counts=True)
    return np.where(n_variants[groups] > 1, normalized, unique_labels)[inverse]


def find_equivalent_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the index in `classes` of each label's canonical equivalent, or -1."""
    indices = _find_candidate_indices(labels, classes)
    index_by_label = dict(zip(map(normalize_nfc, classes[indices].tolist()), indices.tolist(), strict=True))
    return np.array([index_by_label.get(normalize_nfc(label), -1) for label in labels.tolist()], np.intp)


def _find_candidate_indices(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the indices of the `classes` whose NFD has only code points of the NFD of `labels`.

    Equivalent strings have the same NFD, and this filter is much faster than normalizing all `classes`.
    """
    alphabet = set(unicodedata.normalize("NFD", "".join(labels.tolist()))) | {"\0"}  # NUL is the padding
    indices = np.arange(len(classes))
    for column in np.ascontiguousarray(classes).view(np.uint32).reshape(len(classes), -1).T:
        code_points = column[indices]
        allowed = [
            code_point
            for code_point in np.unique(code_points).tolist()
            if alphabet.issuperset(unicodedata.normalize("NFD", chr(code_point)))
        ]
        if not len(indices := indices[np.isin(code_points, allowed)]):
            break
    return indices
