"""Reading RTTM files."""

import re

import numpy as np
import pytest

from skspeaker import Span, to_rttm
from skspeaker.datasets import load_rttm

RECORD = "SPEAKER call 1 0.5 3.5 <NA> <NA> ada <NA> <NA>"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "reference.rttm"


def load_segments(path, **options):
    return {key: [span[:3] for span in spans] for key, spans in load_rttm(path, **options).items()}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_load_rttm_reads_speaker_records_and_skips_other_lines(path, newline):
    lines = [
        "\ufeff;; a comment",
        "SPKR-INFO call 1 <NA> <NA> <NA> adult_female ada <NA>",
        "SPEAKER call 2 4 1e0 <NA> <NA> José 0.9 ; nine fields",
        "",
        "  # another comment",
        "\ufeffSPEAKER\t007\t1\t0.1\t0.2\t<NA>\t<NA>\t01",
        "LEXEME call 1 0.5 0.2 hello lex ada <NA> <NA>",
        "speaker  call 1  5 0 <NA> <NA> <NA> <NA> <NA> ",
        "SPEAKER call 1 6 1 <NA> <NA> 100%E9 <NA> <NA>",
        RECORD,
    ]
    path.write_bytes(newline.join(lines).encode())
    assert load_segments(path) == {
        "call": [(0.5, 4, "ada"), (4, 5, "José"), (5, 5, None), (6, 7, "100%E9")],
        "007": [(0.1, 0.3, "01")],
    }
    assert all(isinstance(span, Span) and np.isnan(span.llr) for span in load_rttm(str(path))["call"])


def test_load_rttm_returns_no_recordings_for_empty_file(path):
    path.touch()
    assert load_rttm(path) == {}


@pytest.mark.parametrize("seed", range(5))
def test_load_rttm_inverts_to_rttm(path, seed):
    rng, characters = np.random.default_rng(seed), [*' %;"#\t\n\u3000\ufeff\udc80é김aA20']
    names = [None, "unknown", "<NA>", "NA", *("".join(rng.choice(characters, 4)) for _ in range(40))]
    times = np.sort(rng.choice(10**7, 2 * len(names), replace=False)).reshape(-1, 2) / 1000
    segments = [(*interval, name) for interval, name in zip(times.tolist(), names, strict=True)]
    path.write_text(to_rttm([Span(*segment, 0.0) for segment in segments], names[-1]), "utf-8")
    assert load_segments(path) == {names[-1]: segments}


def test_load_rttm_matches_pyannote(path):
    util = pytest.importorskip("pyannote.database.util")
    rng = np.random.default_rng(0)
    path.write_text(
        "".join(
            f"SPEAKER m{index % 3} 1 {start:.2f} {duration:.3f} <NA> <NA> s{index % 4} <NA> <NA>\n"
            for index, (start, duration) in enumerate(rng.uniform(0.1, 100, (30, 2)))
        )
    )
    assert load_segments(path) == {
        key: [
            (pytest.approx(segment.start), pytest.approx(segment.end), name)
            for segment, _, name in annotation.itertracks(yield_label=True)
        ]
        for key, annotation in util.load_rttm(path).items()
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("start,stop,speaker", "the record type is 'start,stop,speaker'"),
        ("SPEAKER call 1 0.5 3.5 ada", "the record has the 6 fields"),
        (RECORD.replace("ada", "Ada King"), "the record has the 11 fields"),
        (RECORD.replace("ada <NA>", "Ada King"), "the record has the 10 fields"),
        (RECORD.replace("0.5", "0,5"), "the start is '0,5'"),
        (RECORD.replace("0.5", "nan"), "the start is 'nan'"),
        (RECORD.replace("3.5", "-1"), "the duration is '-1'"),
        (RECORD.replace("3.5", "inf"), "the duration is 'inf'"),
        (RECORD.replace("3.5", "<NA>"), "the duration is '<NA>'"),
    ],
)
def test_load_rttm_names_malformed_line(path, line, message):
    path.write_text(f"{RECORD}\n;; comment\n{line}\n")
    with pytest.raises(ValueError, match=re.escape(f"{path}, line 3: {message}")):
        load_rttm(path)


def test_load_rttm_takes_encoding(path):
    path.write_text(RECORD, "utf-16")
    with pytest.raises(ValueError, match="is not utf-8 text"):
        load_rttm(path)
    assert load_segments(path, encoding="utf-16") == {"call": [(0.5, 4, "ada")]}


@pytest.mark.parametrize("suffix", [" <NA>", ""])
@pytest.mark.parametrize("numbers", [("1", "2"), ("0", "1"), ("1", "01")])
def test_load_rttm_raises_on_number_in_name(path, numbers, suffix):
    path.write_text(
        "".join(RECORD.replace("ada <NA> <NA>", f"Speaker {number}{suffix}\n") for number in numbers)
    )
    with pytest.raises(ValueError, match=f"line 2: the speaker name seems to be 'Speaker {numbers[1]}'"):
        load_rttm(path)


@pytest.mark.parametrize("confidences", [("1", "1"), ("1.0", "0.0"), ("1", "<NA>"), ("0", "1", "0.5")])
def test_load_rttm_accepts_unambiguous_confidences(path, confidences):
    path.write_text("".join(RECORD.replace("ada <NA>", f"ada {value}") + "\n" for value in confidences))
    assert load_segments(path) == {"call": [(0.5, 4, "ada")] * len(confidences)}
