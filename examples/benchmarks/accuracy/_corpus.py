"""Corpus loading, command-line options and Markdown tables, shared by the accuracy benchmarks."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skspeaker import load_audio
from skspeaker.datasets import load_manifest, make_speakers

SAMPLE_RATE = 16000


class PhraseData(NamedTuple):
    """The enrollment and test recordings of one phrase, at `SAMPLE_RATE`, with their speaker labels."""

    X_enroll: list
    y_enroll: np.ndarray
    X_test: list
    y_test: np.ndarray

    def select_enrollment(self, speakers: np.ndarray) -> tuple[list, np.ndarray]:
        return _select_speakers(self.X_enroll, self.y_enroll, speakers)

    def select_test(self, speakers: np.ndarray) -> tuple[list, np.ndarray]:
        return _select_speakers(self.X_test, self.y_test, speakers)


def _select_speakers(X: list, y: np.ndarray, speakers: np.ndarray) -> tuple[list, np.ndarray]:
    indices = np.flatnonzero(np.isin(y, speakers))
    return [X[index] for index in indices], y[indices]


def make_enrollment_folds(phrase: PhraseData) -> list[np.ndarray]:
    """Return the enrolled speakers of three folds. Each fold holds out a third as unseen impostors."""
    speakers = np.unique(phrase.y_enroll)
    return [np.delete(speakers, slice(fold, None, 3)) for fold in range(3)]


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the corpus directory as its positional argument."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "directory",
        nargs="?",
        type=Path,
        help="contains manifest.csv, with the columns path, speaker, phrase, role (enroll or test)",
    )
    return parser


def add_network_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that select a pretrained network."""
    parser.add_argument("--campplus", metavar="FILE", help="evaluate CAM++, from this ONNX file")
    parser.add_argument("--reference", metavar="DIRECTORY", help="reference speech for its calibration")


def load_phrases(parser: argparse.ArgumentParser) -> list[PhraseData]:
    """Load the corpus directory given on the command line, or generate a synthetic corpus."""
    directory = parser.parse_args().directory
    if directory is None:
        print("No directory given: using synthetic speech, which does not predict real error rates.\n")
        X, y = make_speakers(n_speakers=9, n_recordings=10, phrase=0)
        texts, roles = np.full(len(X), ""), np.tile(["enroll"] * 5 + ["test"] * 5, 9)
    else:
        X, y, columns = load_manifest(directory / "manifest.csv", return_columns=True)
        if "phrase" not in columns or set(columns.get("role", [])) != {"enroll", "test"}:
            parser.error("manifest.csv must have a phrase column, and a role column of 'enroll' and 'test'")
        texts, roles = columns["phrase"], columns["role"]

    def load_subset(text: str, role: str) -> tuple[list, np.ndarray]:
        indices = np.flatnonzero((texts == text) & (roles == role))
        if not len(indices):
            parser.error(f"the phrase '{text}' has no recording with the role '{role}'")
        return [(load_audio(X[index], SAMPLE_RATE), SAMPLE_RATE) for index in indices], y[indices]

    phrases = [
        PhraseData(*load_subset(text, "enroll"), *load_subset(text, "test")) for text in np.unique(texts)
    ]
    print(f"Recordings: {len(X)}. Speakers: {len(set(y))}. Phrases: {len(phrases)}.")
    print("Error rates are in %, averaged over the phrases.")
    return phrases


def format_percent(rates: Sequence[float]) -> str:
    """Format the mean of `rates` as a percentage."""
    return f"{100 * np.mean(rates):.2f}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence]) -> None:
    """Print a Markdown table under a heading."""
    print(f"\n## {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def print_comparisons(comparisons: dict[str, tuple]) -> None:
    """Print each pair of systems' mean EERs, and the number of phrases where the first is lower."""
    rows = [
        [
            title,
            format_percent(first),
            format_percent(second),
            f"{np.less(first, second).sum()} of {len(first)}",
        ]
        for title, (first, second) in comparisons.items()
    ]
    print_table("Comparisons", ["Comparison", "First", "Second", "Phrases where the first wins"], rows)
