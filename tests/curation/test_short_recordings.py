"""The stopping rule of SpeakerClustering on short recordings."""

import numpy as np
import pytest

from skspeaker import SpeakerClustering, load_audio
from skspeaker.curation._clustering import _compute_z_threshold


@pytest.mark.parametrize(
    ("seconds", "nearest_z_score", "expected"),
    [(3, 2, 2.326), (1, 2, 1.163), (1, 3.5, 1.9), (1, 5, 2.326), (1, 1, 2.326)],
)
def test_z_threshold_falls_with_duration_unless_neighbors_score_high(seconds, nearest_z_score, expected):
    z_scores = np.array([[9, nearest_z_score], [nearest_z_score, 9]], float)
    assert _compute_z_threshold(z_scores, [seconds] * 2) == pytest.approx(expected, abs=1e-3)


def test_clustering_groups_short_clips_of_two_speakers(speech_directory):
    readers = sorted(path for path in (speech_directory / "read").iterdir() if path.is_dir())[:2]
    samples = [
        np.concatenate([load_audio(path) for path in sorted(reader.glob("*.flac"))[:3]]) for reader in readers
    ]
    X = [(clip, 16000) for speech in samples for clip in speech[: 12 * 12800].reshape(12, -1)]
    clustering = SpeakerClustering(skip_unusable=True).fit(X)
    assert clustering.n_clusters_ <= 5  # 24 at the verification threshold
    assert not set(clustering.labels_[:12]) & set(clustering.labels_[12:])
