"""Parallel maps over blocks of recordings, with bounded memory and optional progress bars."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from joblib import cpu_count, effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from skspeaker.audio import (
    DEFAULT_SAMPLE_RATE,
    Recording,
    UnusableRecording,
    get_recording_name,
    is_encoded,
    probe_duration,
)

if TYPE_CHECKING:
    from tqdm import tqdm


_MAX_BLOCK_ITEMS = 256
_MAX_BLOCK_BYTES = 2**24  # after decoding
_DECODED_BYTES_PER_SECOND = DEFAULT_SAMPLE_RATE * np.dtype(np.float32).itemsize
#: If set, a function from the number of items to a progress bar.
_PROGRESS_BAR_FACTORY: ContextVar[Callable[[int], tqdm] | None] = ContextVar("progress", default=None)
_PROGRESS_LABEL: ContextVar[str] = ContextVar("progress_label", default="")
_PROGRESS_BLOCK_ITEMS = 32
_PROGRESS_DELAY = 0.5  # seconds before a bar is displayed
_BLAS_LIMIT_LOCK = threading.Lock()


def map_blocks[Result](
    function: Callable[..., Result],
    X: Sequence | np.ndarray,
    n_jobs: int | None = None,
    *,
    max_items: int | None = None,
    probe_files: bool = True,
) -> Iterator[Result]:
    """Yield ``function(block)`` for consecutive blocks of `X`, each of at most `max_items` items.

    Blocks are also limited by their decoded size, which is probed from each file. Pass
    ``probe_files=False`` to skip that if `function` holds only one decoded recording at a time.

    Jobs run on threads unless ``joblib.parallel_config`` selects another backend. An `UnusableRecording`
    is re-raised with the recording's name and its index in `X`.
    """
    n_jobs = _get_effective_n_jobs(n_jobs) if len(X) > 1 else 1
    make_bar = _PROGRESS_BAR_FACTORY.get() if len(X) > 1 else None
    items_per_job = math.ceil(len(X) / n_jobs)
    max_items = min(items_per_job, max_items or (_PROGRESS_BLOCK_ITEMS if make_bar else _MAX_BLOCK_ITEMS))
    blocks = list(_iter_block_slices(X, max_items, probe_files))
    results = _iter_block_results(function, X, blocks, n_jobs)
    return _track_progress(results, blocks, make_bar(len(X))) if make_bar else results


def map_items[Result](
    function: Callable[..., Iterable[Result]],
    X: Sequence | np.ndarray,
    n_jobs: int | None = None,
    indices: np.ndarray | None = None,
    *,
    probe_files: bool = True,
) -> list[Result]:
    """Concatenate the per-item results of `map_blocks` over `X`, or over ``X[indices]`` if given."""
    if indices is not None:
        X = X[indices] if isinstance(X, np.ndarray) else [X[index] for index in indices.tolist()]
    try:
        return [item for block in map_blocks(function, X, n_jobs, probe_files=probe_files) for item in block]
    except UnusableRecording as error:
        if indices is not None and error.index is not None:
            error.index = int(indices[error.index])
        raise


def map_on_threads[Result](function: Callable[..., Result], items: Sequence, n_jobs: int) -> Iterator[Result]:
    """Yield ``function(item)`` for each item, always on threads, regardless of the joblib backend."""
    pool = ThreadPoolExecutor(cpu_count() if n_jobs == -1 else n_jobs)
    try:
        with _limit_blas_threads():
            yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)  # otherwise Ctrl-C waits for all pending items


@contextmanager
def show_progress(enabled: bool | None = None) -> Iterator[None]:
    """Show progress bars for the maps in this context. By default, only if stderr is a terminal."""
    if enabled is None:
        enabled = sys.stderr is not None and sys.stderr.isatty()
    with ExitStack() as cleanup:

        def make_bar(total: int) -> tqdm:
            from tqdm import tqdm

            prefix = f"{label}: " if (label := _PROGRESS_LABEL.get()) else ""
            bar_format = prefix + "{percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}<{remaining}]"
            return cleanup.enter_context(
                tqdm(total=total, delay=_PROGRESS_DELAY, leave=False, bar_format=bar_format)
            )

        token = _PROGRESS_BAR_FACTORY.set(make_bar if enabled else None)
        cleanup.callback(_PROGRESS_BAR_FACTORY.reset, token)
        yield


@contextmanager
def label_progress(label: str) -> Iterator[None]:
    """Prefix the progress bars of the maps in this context with `label`."""
    with _PROGRESS_LABEL.set(label):
        yield


def _track_progress[Result](results: Iterator[Result], blocks: list[slice], bar: tqdm) -> Iterator[Result]:
    token = _PROGRESS_BAR_FACTORY.set(None)  # disable bars in nested maps
    with bar:
        for result, block in zip(results, blocks, strict=True):
            bar.update(block.stop - block.start)
            yield result
    _PROGRESS_BAR_FACTORY.reset(token)


def _iter_block_results[Result](
    function: Callable[..., Result], X: Sequence | np.ndarray, blocks: list[slice], n_jobs: int
) -> Iterator[Result]:
    if n_jobs == 1:
        yield from (_run_block(function, X[block], block.start) for block in blocks)
        return
    backend, _ = get_active_backend(prefer="threads")
    return_as = "generator" if backend.supports_return_generator else "list"
    parallel = Parallel(n_jobs, prefer="threads", return_as=return_as, batch_size=1, pre_dispatch="all")
    with _limit_blas_threads():
        yield from parallel(delayed(_run_block)(function, X[block], block.start) for block in blocks)


# Not generic, because `delayed` copies type parameters, which multiprocessing cannot pickle.
def _run_block(function: Callable, block: Sequence | np.ndarray, start: int) -> Any:
    """Call `function` on `block`, and offset the index of an `UnusableRecording` by `start`."""
    try:
        return function(block)
    except UnusableRecording as error:
        if error.index is not None:
            error.name = get_recording_name(block[error.index]) or error.name
            error.index += start
        raise


def _get_effective_n_jobs(n_jobs: int | None) -> int:
    # Avoid oversubscription inside another parallel loop, such as a grid search.
    backend, _ = get_active_backend()
    return 1 if backend.nesting_level else effective_n_jobs(n_jobs)


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, unless an overlapping call already holds the limit.

    The limit is process-wide, so an overlapping call would save 1 as the original value and restore it.
    Ownership cannot be transferred, since threadpoolctl lets only the setting thread restore the limit.
    """
    with ExitStack() as cleanup:
        if _BLAS_LIMIT_LOCK.acquire(blocking=False):
            cleanup.callback(_BLAS_LIMIT_LOCK.release)
            cleanup.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        yield


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def _iter_block_slices(X: Sequence | np.ndarray, max_items: int, probe_files: bool) -> Iterator[slice]:
    """Split `X` after `max_items` items or `_MAX_BLOCK_BYTES` bytes, whichever comes first."""
    if isinstance(X, np.ndarray) and X.ndim > 1 and X.size and X.dtype != object:  # equal-sized rows
        step = min(max_items, math.ceil(_MAX_BLOCK_BYTES / X[0].nbytes))
        yield from (slice(start, min(start + step, len(X))) for start in range(0, len(X), step))
        return
    start, block_bytes = 0, 0.0
    for stop, item in enumerate(X, 1):
        is_last = stop == len(X)
        block_bytes += 0 if is_last else _estimate_nbytes(item, probe_files)
        if is_last or block_bytes >= _MAX_BLOCK_BYTES or stop - start == max_items:
            yield slice(start, stop)
            start, block_bytes = stop, 0


def _estimate_nbytes(item: object, probe_files: bool) -> float:
    """Estimate the decoded size of `item` in bytes. If it is unknown, return infinity, which ends a block."""
    if isinstance(item, Recording):
        if item.stop is not None:
            return (item.stop - (item.start or 0)) * _DECODED_BYTES_PER_SECOND
        item = item.source
    if hasattr(item, "nbytes") and not isinstance(item, str | bytes | memoryview):  # an array or `Features`
        return item.nbytes
    if isinstance(item, tuple | list) and item:
        if isinstance(item[0], int | float) and isinstance(item[-1], int | float):  # a list of samples
            return 8 * len(item)
        # (samples, rate) or (rate, samples)
        return max(_estimate_nbytes(item[0], probe_files), _estimate_nbytes(item[-1], probe_files))
    if isinstance(item, Mapping):  # a Hugging Face audio value
        content = (item[key] for key in ("array", "bytes", "path") if item.get(key) is not None)
        return _estimate_nbytes(next(content, None), probe_files)
    if probe_files and is_encoded(item):
        duration = probe_duration(item, limit=_MAX_BLOCK_BYTES / _DECODED_BYTES_PER_SECOND)
        # The file size covers other formats than audio, and PCM headers that understate the duration.
        return max(_get_file_size(item), duration * _DECODED_BYTES_PER_SECOND)
    if probe_files and hasattr(item, "get_all_samples"):  # a Hugging Face decoder
        return math.inf
    return getattr(item, "nbytes", 0)


def _get_file_size(source: object) -> int:
    if isinstance(source, str | os.PathLike):
        with suppress(OSError, ValueError):  # the decoder reports the error
            return os.path.getsize(source)  # noqa: PTH202
    return len(source) if isinstance(source, bytes) else 0
