"""Calibrate the built-in extractors, together and each alone, on the held-out speakers.

python train_calibrations.py speech.csv OUTPUT_DIRECTORY
"""

import argparse
from pathlib import Path

from reference import load_reference

from skspeaker import VoiceEmbedding, XVector
from skspeaker.backend import CohortCondition, EmbeddingSystem
from skspeaker.calibration import CalibrationConfig, train_calibration

# Format 1 voiceprints have no channel features, so their calibration reads only those of the test utterance.
FORMAT_1_QUALITY_MEASURES = (
    "is_single_utterance",
    "inverse_utterance_count",
    "log_test_seconds",
    "enrollment_similarity",
    "test_channel_magnitude",
)
SYSTEMS = [
    ([XVector(), VoiceEmbedding()], CalibrationConfig()),
    (
        [XVector()],
        CalibrationConfig(
            CohortCondition(no_cohort=0.5, in_cohort=0.08, out_of_cohort=-0.2),
            speaker_similarity_margin=1.0,
            min_cohort_similarity=-1.0,
        ),
    ),
    (
        [VoiceEmbedding()],
        CalibrationConfig(
            CohortCondition(no_cohort=1.8, in_cohort=0.0, out_of_cohort=0.3),
            max_cohort_gain=3.0,
            quality_measures=FORMAT_1_QUALITY_MEASURES,
            use_compensation=False,
        ),
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--conditions", type=int, default=200)
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True)  # a new one, so that no released file is overwritten
    reference = load_reference(args.manifest, held_out=True)
    for extractors, config in SYSTEMS:
        calibration = train_calibration(
            extractors, reference, config, n_conditions=args.conditions, n_jobs=-1
        )
        system_id = EmbeddingSystem(extractors, calibration).system_id
        (args.output_directory / f"{system_id}.json").write_text(calibration.to_json(), "utf-8")


if __name__ == "__main__":
    main()
