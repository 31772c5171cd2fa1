"""Register cases, scale their sizes, and time them."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from timeit import timeit
from types import SimpleNamespace
from typing import NamedTuple

settings = SimpleNamespace(scale=1.0, quick=False, campplus=None, reference=None, speech=None)
CASES = defaultdict(list)  #: {module name: cases}


class Result(NamedTuple):
    size: str
    value: str = ""
    baseline_value: str = ""
    ratio: str = ""
    target: str = ""
    is_target_met: bool | None = None


class Case(NamedTuple):
    name: str
    baseline_name: str
    measure: Callable[[], Result]


def register_case(name, baseline_name, *arguments):
    """Register a function that returns a `Result` when called with `arguments`."""

    def register(function):
        CASES[function.__module__].append(Case(name, baseline_name, partial(function, *arguments)))
        return function

    return register


def scale_count(count, minimum=4):
    return max(minimum, round(count * settings.scale))


def measure_best_times(*calls):
    """Return each call's minimum time in seconds. Fast calls are looped, and repeated for more rounds."""
    cold_times = [timeit(call, number=1) for call in calls]
    if settings.quick:
        return cold_times
    warm_times = [timeit(call, number=1) for call in calls]  # the first call may have loaded kernels
    loop_counts = [math.ceil(0.02 / seconds) for seconds in warm_times]
    n_rounds = min(5, max(1, int(1 / sum(warm_times))))
    times = [
        [timeit(call, number=n) / n for call, n in zip(calls, loop_counts, strict=True)]
        for _ in range(n_rounds)
    ]
    return [min(column) for column in zip(warm_times, *times, strict=True)]


def measure_speedup(size, run_skspeaker, *baselines, target=2, work_fraction=1):
    """Time `run_skspeaker` against the fastest of `baselines`, with a minimum speedup of `target`.

    The baselines run `work_fraction` of a task that scales linearly, and their time is extrapolated.
    """
    elapsed, *baseline_times = measure_best_times(run_skspeaker, *baselines)
    baseline_elapsed = min(baseline_times) / work_fraction
    ratio = baseline_elapsed / elapsed
    baseline_value = format_duration(baseline_elapsed) + (
        f" (from {work_fraction:.1%} of the work)" if work_fraction < 1 else ""
    )
    target_fields = ("", None) if target is None else (f"at least {target:g}x", ratio >= target)
    return Result(size, format_duration(elapsed), baseline_value, f"{ratio:.2f}x", *target_fields)


def measure_time_ratio(size, run_skspeaker, baseline, *, limit):
    """Check that `run_skspeaker` takes at most `limit` times as long as `baseline`."""
    elapsed, baseline_elapsed = measure_best_times(run_skspeaker, baseline)
    ratio = elapsed / baseline_elapsed
    return Result(
        size,
        format_duration(elapsed),
        format_duration(baseline_elapsed),
        f"{ratio:.2f}x",
        f"at most {limit:g}x",
        ratio <= limit,
    )


def format_duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
