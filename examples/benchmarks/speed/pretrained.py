"""pretrained networks, against sherpa-onnx."""

from functools import cache
from importlib.util import find_spec
from itertools import count

import numpy as np
from baselines import extract_sherpa_embedding
from harness import Result, measure_speedup, register_case, scale_count, settings
from workloads import SAMPLE_RATE, make_waveforms

import skspeaker as sk
from skspeaker.datasets import load_folder


@cache
def load_long_waveform():
    """Concatenate the --speech recordings. The synthetic default has few pauses for the VAD to remove."""
    X = load_folder(settings.speech)[0] if settings.speech else make_waveforms(20, 1, 3)[0]
    return np.concatenate([sk.load_audio(recording) for recording in X[:: 1 + len(X) // 100]])


def make_uncached_call(function, n_clips, shift=0):
    """Return a callable that passes `n_clips` clips of 1-10 s to `function`, with new lengths each time.

    Each call also starts one sample later, since the VAD may trim two lengths to the same speech.
    This defeats any cache in either library. Callables with the same `shift` get the same clips.
    """
    rng = np.random.default_rng(0)
    candidates = rng.integers(len(load_long_waveform()) - 11 * SAMPLE_RATE, size=10 * n_clips) + 100 * shift
    starts = [
        start for start in candidates if not sk.check_recordings([load_long_waveform()[start:][:SAMPLE_RATE]])
    ][:n_clips]
    lengths = rng.permutation(np.linspace(SAMPLE_RATE, 10 * SAMPLE_RATE, n_clips).astype(int))
    call_counter = count()

    def call():
        call_index = next(call_counter)
        waveform = load_long_waveform()[call_index:]
        extra_length = call_index * SAMPLE_RATE // 100  # one more frame per call
        function(
            [waveform[start:][: length + extra_length] for start, length in zip(starts, lengths, strict=True)]
        )

    return call


SHERPA = "sherpa-onnx with CAM++, the embedding alone"


def get_skip_result():
    """Return the result of a skipped case if the baseline is unavailable, and None otherwise."""
    if not settings.campplus:
        return Result("skipped: requires --campplus")
    return None if find_spec("sherpa_onnx") else Result("skipped: requires sherpa-onnx")


def time_against_sherpa(function, target, shift=0):
    n_clips = scale_count(20)
    run_skspeaker = make_uncached_call(lambda X: list(map(function, X)), n_clips, shift)
    run_baseline = make_uncached_call(
        lambda X: [extract_sherpa_embedding(recording, settings.campplus) for recording in X], n_clips, shift
    )
    return measure_speedup(f"{n_clips} x 1-10 s", run_skspeaker, run_baseline, target=target)


def make_verify_function(**parameters):
    model = sk.SpeakerVerifier(**parameters).fit(*make_waveforms(20, 3))
    return lambda samples: model.verify((samples, SAMPLE_RATE), 0)


@register_case("`SpeakerVerifier.verify`, built-in", SHERPA)
def time_builtin_verify():
    if skip_result := get_skip_result():
        return skip_result
    verify_samples, samples = make_verify_function(), load_long_waveform()[: 3 * SAMPLE_RATE]
    return measure_speedup(
        "1 x 3 s",
        lambda: verify_samples(samples),
        lambda: extract_sherpa_embedding(samples, settings.campplus),
        target=3,
    )


@register_case("`SpeakerVerifier.verify`, with CAM++", SHERPA)
def time_campplus_verify():
    network = sk.NeuralEmbedding(path=settings.campplus, sample_rate=16000)
    return get_skip_result() or time_against_sherpa(
        make_verify_function(embedding=network, reference=settings.reference), target=1.3
    )


@register_case("`NeuralEmbedding.transform`, unbatched", SHERPA)
def time_campplus_transform():
    network = sk.NeuralEmbedding(path=settings.campplus, sample_rate=16000)
    # `shift` avoids the embeddings cached by the `verify` case.
    return get_skip_result() or time_against_sherpa(
        lambda samples: network.transform([samples]), target=2, shift=3
    )


@register_case("`NeuralEmbedding.transform`, `n_jobs=2`", "one thread")
def time_parallel_transform():
    if not settings.campplus:
        return Result("skipped: requires --campplus")
    n_clips = scale_count(20)

    def make_call(n_jobs):
        embedding = sk.NeuralEmbedding(path=settings.campplus, sample_rate=SAMPLE_RATE, n_jobs=n_jobs).fit()
        # `shift` avoids the embeddings cached by the other cases.
        return make_uncached_call(embedding.transform, n_clips, shift=n_jobs)

    return measure_speedup(f"{n_clips} x 1-10 s", make_call(2), make_call(1), target=1.7)
