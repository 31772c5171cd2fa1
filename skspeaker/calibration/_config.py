"""The hyperparameters of calibration training."""

from collections.abc import Collection
from typing import NamedTuple

from skspeaker.backend import CohortCondition
from skspeaker.calibration._simulation import MAX_SEGMENT_SECONDS

QUALITY_MEASURES = (
    "is_single_utterance",
    "inverse_utterance_count",
    "log_test_seconds",
    "enrollment_similarity",
    "channel_similarity",
    "channel_distance",
)


class CalibrationConfig(NamedTuple):
    """Hyperparameters of `train_calibration`. The defaults are those of `SpeakerVerifier()`."""

    #: Safety margins above the simulated 1% FAR threshold, in z-score units. Without a cohort, real impostors
    #: who share a room and a phrase score higher than those of the median simulated condition. Out-of-cohort
    #: scores have a higher std floor, and so a standard deviation below 1.
    margins: CohortCondition[float] = CohortCondition(no_cohort=0.62, in_cohort=0.08, out_of_cohort=-0.4)
    #: The ratio of the impostor scores' std over all deployments to their std within one.
    std_inflation: float = 1.3
    #: Factors on the fusion weights of all extractors but the first, for raw and for S-normalized scores.
    #: Those extractors are more sensitive to the channel, which S-norm corrects.
    no_cohort_weight: float = 0.33
    in_cohort_weight: float = 1.25
    max_cohort_gain: float = 1.5  #: higher values give impostor z-scores a heavier tail than the normal one
    speaker_similarity_margin: float = 0.16  #: see `score_trials`
    chunk_seconds: float = MAX_SEGMENT_SECONDS
    quality_measures: Collection[str] = QUALITY_MEASURES
    use_compensation: bool = True  #: whether to fit a `ChannelCompensation` for the first extractor
    #: See `VoiceprintGallery`. The median `VoiceEmbedding` cosine of held-out speakers is 0.08 within a
    #: corpus, and 0.05 between corpora. Pass -1 if the last extractor is another.
    min_cohort_similarity: float = 0.07
    #: A shared sharp telephone band raises high held-out impostor z-scores by up to this.
    band_limit_penalty: float = 0.7
