import io
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from skspeaker import Recording, SpeakerVerifier, SubbandMFCC, UnusableRecording
from skspeaker.utils._parallel import map_blocks
from tests.audio_support import SAMPLE_RATE, encode_with_soundfile


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    # Set the limit from a short-lived thread, since threadpoolctl ties a limit to the thread that sets it.
    with ThreadPoolExecutor(1) as thread:
        limit = thread.submit(threadpool_limits, 2, user_api="blas").result()
    if get_blas_thread_counts() != {2}:
        pytest.skip("this BLAS has no process-wide thread limit")
    yield
    with ThreadPoolExecutor(1) as thread:
        thread.submit(limit.restore_original_limits).result()


@pytest.mark.parametrize("n_callers", [1, 2])
def test_map_blocks_restores_blas_threads_after_overlapping_calls(two_blas_threads, n_callers):
    first, second = (map_blocks(len, range(4), n_jobs=2) for _ in range(2))
    with ThreadPoolExecutor(1) as caller, ThreadPoolExecutor(1) as other:
        second_caller = other if n_callers == 2 else caller
        caller.submit(next, first).result()
        second_caller.submit(next, second).result()
        assert get_blas_thread_counts() == {1}
        caller.submit(list, first).result()
        second_caller.submit(list, second).result()
    assert get_blas_thread_counts() == {2}


def test_map_blocks_restores_blas_threads_after_error(two_blas_threads):
    with pytest.raises(TypeError):
        list(map_blocks(float, range(4), n_jobs=2))
    assert get_blas_thread_counts() == {2}
    assert [get_blas_thread_counts() for _ in map_blocks(len, range(4), n_jobs=2)] == [{1}, {1}]


@pytest.fixture(scope="module")
def long_flac(synthetic_corpus):
    """A FLAC file of under 100 kB, which decodes to 19 MB."""
    samples, _ = synthetic_corpus[0][0]
    return encode_with_soundfile(np.pad(samples, (0, 300 * SAMPLE_RATE)), format="FLAC")


def test_map_blocks_limits_blocks_by_decoded_size(long_flac, tmp_path):
    path = tmp_path / "long.flac"
    path.write_bytes(long_flac)
    without_duration = long_flac[:22] + bytes(4) + long_flac[26:]
    for source in [
        path,
        str(path),
        np.str_(path),
        long_flac,
        without_duration,
        io.BytesIO(long_flac),
        {"bytes": long_flac, "path": None},
        Recording(path, channel=0),
        Recording(path, stop=299),
    ]:
        assert list(map_blocks(len, [source] * 3)) == [1, 1, 1]
    short_flac = encode_with_soundfile(np.zeros(SAMPLE_RATE), format="FLAC")
    for source in [short_flac, Recording(path, start=1, stop=2), "missing.wav", b"not audio"]:
        assert list(map_blocks(len, [source] * 3)) == [3]


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3"])
def test_map_blocks_limits_blocks_if_header_understates_duration(format):
    head, part = (encode_with_soundfile(np.zeros(n * SAMPLE_RATE), format=format) for n in (1, 30))
    assert list(map_blocks(len, [head + part * 10] * 3)) == [1, 1, 1]
    assert list(map_blocks(len, [head + part] * 3)) == [3]


def test_map_blocks_does_not_read_pipes():
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, b"RIFF")
    os.close(write_descriptor)
    with os.fdopen(read_descriptor, "rb") as pipe:
        assert list(map_blocks(len, [pipe] * 2)) == [1, 1]
        assert pipe.read() == b"RIFF"


def test_verify_memory_is_independent_of_list_length(long_flac, synthetic_corpus):
    model = SpeakerVerifier().enroll(synthetic_corpus[0][:2], "ada")
    peaks = []
    for n_recordings in 2, 6:
        tracemalloc.start()
        model.verify([long_flac] * n_recordings, "ada")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_transform_supports_multiprocessing_backend(synthetic_corpus):
    X = synthetic_corpus[0][:4]
    expected = SubbandMFCC().transform(X)
    with joblib.parallel_config(backend="multiprocessing"):
        features = SubbandMFCC(n_jobs=2).transform(X)
        with pytest.raises(UnusableRecording, match=r"Recording 3 .*silent"):
            SubbandMFCC(n_jobs=2).transform([*X[:3], (np.zeros(16000), 16000)])
    for actual, serial in zip(features, expected, strict=True):
        assert_array_equal(actual.frames, serial.frames)
