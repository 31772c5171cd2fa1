"""List the clips that `fetch_reference_speech` downloads: those of the held-out Common Voice speakers.

    python examples/training/list_reference_speech.py CHECKOUT OUTPUT.csv

CHECKOUT is a clone of omnilingo/rsample-100-cv-corpus-6.1-2020-12-11, at the commit that
`fetch_reference_speech` pins. The shipped list is skspeaker/datasets/lists/reference-speech-1.csv.
"""

import argparse
import csv
import hashlib
from collections import defaultdict
from pathlib import Path

from skspeaker import check_recordings

HELD_OUT_SPEAKERS = frozenset(Path(__file__).with_name("held_out.txt").read_text().split())
MIN_CLIPS = 2  #: per speaker: one enrollment utterance and one test utterance
MAX_CLIPS = 5
MAX_BYTES = 50_000_000  #: total download size


def find_held_out_clips(checkout: Path) -> dict[str, list[Path]]:
    """Return each held-out speaker's usable clips."""
    clips = defaultdict(set)  # validated.tsv has duplicate rows
    for table in checkout.glob("*/validated.tsv"):
        with table.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                speaker = f"cv-{row['client_id'][:16]}"
                if speaker in HELD_OUT_SPEAKERS:
                    clips[speaker].add(table.parent / "clips" / row["path"])
    return {
        speaker: [path for path in sorted(paths) if not check_recordings([path])]
        for speaker, paths in clips.items()
    }


def select_speaker_clips(clips: dict[str, list[Path]]) -> list[list[Path]]:
    """Return each selected speaker's clips, in descending order of clip count, up to MAX_BYTES in total."""
    selected, n_bytes = [], 0
    # Ties are broken by the anonymized speaker ID, which interleaves the languages.
    for speaker in sorted(clips, key=lambda speaker: (-len(clips[speaker]), speaker)):
        paths = clips[speaker][:MAX_CLIPS]
        n_bytes += sum(path.stat().st_size for path in paths)
        if len(paths) < MIN_CLIPS or n_bytes > MAX_BYTES:
            break
        selected.append(paths)
    return selected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    speaker_clips = select_speaker_clips(find_held_out_clips(args.checkout))
    with args.output.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["path", "speaker", "sha256"])
        for speaker_index, paths in enumerate(speaker_clips):
            for path in paths:
                digest = hashlib.sha256(path.read_bytes()).hexdigest()
                writer.writerow([path.relative_to(args.checkout).as_posix(), f"{speaker_index:03}", digest])
    print(f"{len(speaker_clips)} speakers, {sum(map(len, speaker_clips))} clips")


if __name__ == "__main__":
    main()
