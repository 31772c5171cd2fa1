import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from skspeaker.datasets import make_speakers


def compute_log_spectra(X):
    """Return the long-term log spectrum of each recording, in 20 bands up to 4 kHz."""
    log_spectra = []
    for samples, rate in X:
        power = signal.welch(samples, rate, nperseg=rate // 200)[1][:20]
        log_spectra.append(np.log(power / power.sum()))
    return np.array(log_spectra)


@pytest.mark.parametrize(("duration", "rate"), [(1, 16000), (0.01, 8000), (0.73, 44100), (20, 22050)])
def test_make_speakers_output_shapes_and_dtypes(duration, rate):
    X, y = make_speakers(2, 2, duration=duration, sample_rate=rate)
    assert y.tolist() == [0, 0, 1, 1]
    for samples, sample_rate in X:
        assert (samples.shape, samples.dtype, sample_rate) == ((round(duration * rate),), np.float32, rate)
        assert 0 < np.abs(samples).max() < 1


def test_make_speakers_recording_depends_only_on_seed():
    small_corpus, large_corpus = make_speakers(2, 2)[0], make_speakers(3, 4)[0]
    assert_array_equal(small_corpus[3][0], large_corpus[5][0])
    assert not np.allclose(small_corpus[0][0], small_corpus[1][0])
    assert not np.allclose(small_corpus[0][0], make_speakers(1, 1, random_state=1)[0][0][0])


def test_make_speakers_identity_is_independent_of_other_parameters():
    X, y = make_speakers(8, 12)
    classifier = LinearDiscriminantAnalysis().fit(compute_log_spectra(X), y)
    X, y = make_speakers(6, 5, phrase=3, duration=2, sample_rate=8000)
    assert classifier.score(compute_log_spectra(X), y) > 0.8
    X, y = make_speakers(8, 5, random_state=1)
    assert classifier.score(compute_log_spectra(X), y) < 0.5


def test_make_speakers_phrase_fixes_vowel_sequence():
    def compute_contours(phrase):
        """Return the mean-normalized spectra of the five syllables of each recording."""
        X, _ = make_speakers(6, 2, phrase=phrase)
        syllables = np.array(
            [compute_log_spectra((part, rate) for part in samples.reshape(5, -1)) for samples, rate in X]
        )
        return (syllables - syllables.mean(axis=1, keepdims=True)).reshape(len(X), -1)

    def compute_mean_correlation(a, b):
        return np.corrcoef(a[:6], b[6:])[:6, 6:].mean()

    assert compute_mean_correlation(compute_contours(0), compute_contours(0)) > 0.5
    assert compute_mean_correlation(compute_contours(0), compute_contours(1)) < 0.25
    assert compute_mean_correlation(compute_contours(None), compute_contours(None)) < 0.25


@pytest.mark.parametrize("snr", [20, 40])
def test_make_speakers_pause_level_matches_snr(snr):
    ((samples, _),), _ = make_speakers(1, 1, duration=10, snr=snr)
    pause = np.quantile(samples.reshape(-1, 160).std(axis=1), 0.1)
    assert_allclose(20 * np.log10(samples.std() / pause), snr, atol=1)


@pytest.mark.parametrize("name", ["n_speakers", "n_recordings", "duration", "sample_rate"])
def test_make_speakers_rejects_nonpositive_sizes(name):
    with pytest.raises(ValueError, match=f"{name}=0"):
        make_speakers(**{name: 0})
