"""The DER against hand-worked cases, a frame-by-frame count and pyannote.metrics."""

import itertools
import re
import tracemalloc

import numpy as np
import pytest

from skspeaker import Span
from skspeaker.metrics import diarization_error_rate, diarization_errors

OVERLAPPED = [(0, 6, "ada"), (4, 10, "bo")]


def draw_segments(rng, n_speakers, seconds=60.0):
    """Segments in which different speakers overlap, and a speaker's own segments do not."""
    return [
        (start, stop, f"s{speaker}")
        for speaker in rng.permutation(n_speakers)
        for start, stop in np.sort(rng.uniform(0, seconds, 2 * rng.integers(1, 9))).reshape(-1, 2).tolist()
    ]


@pytest.mark.parametrize(
    ("reference", "hypothesis", "options", "expected"),
    [
        (OVERLAPPED, [(0, 6, 1), (4, 10, 0)], {}, (0, 0, 0, 12)),
        (OVERLAPPED, [], {}, (12, 0, 0, 12)),
        (OVERLAPPED, [(0, 11, None)], {}, (2, 1, 4, 12)),
        (OVERLAPPED, [(0, 11, None)], {"skip_overlap": True}, (0, 1, 4, 8)),
        # The scored intervals are 0.5-3.5, 4.5-5.5, 6.5-9.5 and 10.5-11.
        (OVERLAPPED, [(0, 11, None)], {"collar": 1}, (1, 0.5, 3, 8)),
        (OVERLAPPED, [(0, 11, None)], {"uem": [(5, 8), (7, 9)]}, (1, 0, 0, 5)),
        (OVERLAPPED, [(0, 11, None)], {"uem": []}, (0, 0, 0, 0)),
        # A greedy mapping takes ada-x (5 s), and leaves 8 s of confusion. The optimum is ada-y and bo-x.
        ([(0, 9, "ada"), (9, 13, "bo")], [(0, 5, "x"), (5, 9, "y"), (9, 13, "x")], {}, (0, 0, 5, 13)),
        ([(0, 4, "ada"), (1, 2, "ada"), (3, 6, "ada")], [(0, 6, "x"), (0, 6, "x")], {}, (0, 0, 0, 6)),
        ([(0, 4, "ada"), (2, 2, "bo")], [(0, 4, "x")], {"collar": 1}, (0, 0, 0, 3)),
        ([(0, 2, 1), (2, 4, "1")], [(0, 4, "x")], {}, (0, 0, 2, 4)),
        ([], [(0, 3, "x")], {}, (0, 3, 0, 0)),
        ([], [], {"collar": 1}, (0, 0, 0, 0)),
    ],
)
def test_diarization_errors_match_hand_worked_cases(reference, hypothesis, options, expected):
    assert diarization_errors(reference, hypothesis, **options) == expected


def test_diarization_error_rate_divides_by_reference_time():
    assert diarization_error_rate(OVERLAPPED, [Span(0, 11, None, np.nan)]) == 7 / 12
    assert diarization_error_rate([(0, 1, "ada")], [(0, 4, "x")]) == 3
    assert diarization_error_rate([], [(0, 4, "x")]) == 1
    assert diarization_error_rate([], []) == 0


def test_diarization_error_rate_accepts_arrays_and_iterators():
    assert diarization_error_rate(iter(OVERLAPPED), np.array([[0, 11, 7]], np.float32)) == 7 / 12


def test_diarization_errors_sum_recordings_with_separate_mappings():
    reference = {"a": OVERLAPPED, "b": [(0, 4, "ada")]}
    hypothesis = {"b": [(0, 4, "y")], "a": [(0, 11, "x")]}
    assert diarization_errors(reference, hypothesis) == (2, 1, 4, 16)
    assert diarization_errors(reference, hypothesis, uem={"a": [(5, 9)], "b": [(0, 1)]}) == (1, 0, 0, 6)


@pytest.mark.parametrize("seed", range(20))
def test_diarization_errors_match_frame_count_over_all_mappings(seed):
    rng = np.random.default_rng(seed)
    segments, activities = [], np.zeros((2, 4, 50), bool)
    for activity in activities:
        starts, lengths, speakers = rng.integers([[40], [10], [4]], size=(3, 12))
        segments.append(list(zip(starts, starts + lengths, speakers, strict=True)))
        for start, stop, speaker in segments[-1]:
            activity[speaker, start:stop] = True
    reference, hypothesis = activities
    n_correct = max((reference & hypothesis[list(order)]).sum() for order in itertools.permutations(range(4)))
    excess = reference.sum(axis=0) - hypothesis.sum(axis=0)
    missed, false_alarm = excess[excess > 0].sum(), -excess[excess < 0].sum()
    expected = missed, false_alarm, reference.sum() - missed - n_correct, reference.sum()
    assert diarization_errors(*segments) == expected


@pytest.mark.parametrize("seed", range(10))
def test_diarization_errors_ignore_names_and_order_and_are_symmetric(seed):
    rng = np.random.default_rng(seed)
    first, second = draw_segments(rng, 3), draw_segments(rng, 5)
    renamed = [(start, stop, name[::-1]) for start, stop, name in reversed(first)]
    assert diarization_error_rate(first, renamed) == 0
    forward, backward = diarization_errors(first, second), diarization_errors(second, renamed)
    assert forward[:3] == pytest.approx((backward.false_alarm, backward.missed, backward.confusion))


@pytest.mark.parametrize("skip_overlap", [False, True])
@pytest.mark.parametrize("collar", [0, 0.25, 2])
def test_diarization_errors_match_pyannote(collar, skip_overlap):
    diarization = pytest.importorskip("pyannote.metrics.diarization")
    core = pytest.importorskip("pyannote.core")

    def make_annotation(segments):
        annotation = core.Annotation()
        for index, (start, stop, name) in enumerate(segments):
            annotation[core.Segment(start, stop), index] = name
        return annotation

    rng, metric = np.random.default_rng(0), diarization.DiarizationErrorRate(collar, skip_overlap)
    references, hypotheses, uems = {}, {}, {}
    for key in range(15):
        references[key], hypotheses[key] = (draw_segments(rng, rng.integers(1, 6)) for _ in range(2))
        uems[key] = [(3, 20), (31, 55)] if key % 2 else [(0, 60)]
        expected = metric(
            make_annotation(references[key]),
            make_annotation(hypotheses[key]),
            uem=core.Timeline([core.Segment(*interval) for interval in uems[key]]),
            detailed=True,
        )
        actual = diarization_errors(
            references[key], hypotheses[key], collar=collar, skip_overlap=skip_overlap, uem=uems[key]
        )
        names = "missed detection", "false alarm", "confusion", "total", "diarization error rate"
        assert [*actual, actual.rate] == pytest.approx([expected[name] for name in names], abs=1e-9)
    pooled = diarization_error_rate(
        references, hypotheses, collar=collar, skip_overlap=skip_overlap, uem=uems
    )
    assert pooled == pytest.approx(abs(metric), abs=1e-12)


def test_diarization_errors_use_linear_memory_on_four_hours():
    reference = [(2 * index, 2 * index + 2, index % 10) for index in range(7200)]
    hypothesis = [(2 * index + 0.5, 2 * index + 2, index) for index in range(7200)]  # no clustering at all
    diarization_errors(reference[:1], hypothesis[:1])  # imports scipy.optimize
    tracemalloc.start()
    errors = diarization_errors(reference, hypothesis)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert errors == (3600, 0, 1.5 * 7190, 14400)
    assert peak_bytes < 1000 * len(reference)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "options", "message"),
    [
        ([(0, 1)], [], {}, "reference[0] is (0, 1); expected (start, stop, name, ...)"),
        ((0, 1, "ada"), [], {}, "reference[0] is 0; expected"),
        ([(0, 1, ["ada"])], [], {}, "reference[0] is (0, 1, ['ada']); expected"),
        ([], [(0, 1, "x"), (3, 2, "x")], {}, "hypothesis[1] has start=3 and stop=2"),
        ([], [(0, np.nan, "x")], {}, "hypothesis[0] has start=0 and stop=nan"),
        ([], [("x", 0, 1)], {}, "hypothesis[0] has start='x' and stop=0"),
        ("call.rttm", [], {}, "reference is 'call.rttm'; expected a sequence"),
        ([], None, {}, "hypothesis is None; expected a sequence"),
        ({"a": []}, [], {}, "reference is a dict and hypothesis is a list"),
        ({"a": []}, {}, {}, "hypothesis lacks the recording 'a'"),
        ({}, {"a": []}, {}, "reference lacks the recording 'a'"),
        ({"a": []}, {"a": []}, {"uem": {}}, "uem lacks the recording 'a'"),
        ({"a": []}, {"a": [(1,)]}, {}, "hypothesis['a'][0] is (1,)"),
        ([], [], {"uem": (0, 60)}, "uem[0] is 0; expected (start, stop)."),
        ([], [], {"collar": -1}, "collar must be a number in [0, inf); got -1"),
    ],
)
def test_diarization_error_rate_names_invalid_input(reference, hypothesis, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        diarization_error_rate(reference, hypothesis, **options)
