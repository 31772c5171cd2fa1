"""NeuralEmbedding, with a generated tiny network, and with CAM++ if real speech is available."""

import hashlib
import multiprocessing
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import soxr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker import NeuralEmbedding
from skspeaker.datasets import load_folder, make_speakers
from skspeaker.features import SAMPLE_RATE, _onnx_network, apply_vad
from skspeaker.features._kaldi_filterbank import KaldiFilterbank
from skspeaker.features._onnx_network import TARGET_RMS
from tests.tiny_network import (
    THREE_D_SPEAKER,
    WESPEAKER,
    compute_expected_embedding,
    compute_kaldi_frames,
    get_tiny_network_path,
    make_network_weights,
    write_network,
)


@pytest.fixture(scope="module")
def utterance():
    return make_speakers(1, 1, duration=1.5)[0][0][0]


@pytest.fixture(scope="module")
def small_corpus():
    return make_speakers(3, 4, duration=0.5, phrase=0)


@pytest.fixture
def network_path(tmp_path):
    """The path of a new network, whose embedding cache is empty."""
    return write_network(tmp_path / "network.onnx")


@pytest.fixture
def inference_frame_counts(monkeypatch, network_path):
    """The frame count of each inference call on `network_path`. Other networks' calls are ignored."""
    frame_counts, compute_fbank = [], _onnx_network.OnnxNetwork._compute_fbank

    def compute_and_count(network, samples):
        frames = compute_fbank(network, samples)
        if network.file == network_path:
            frame_counts.append(len(frames))
        return frames

    monkeypatch.setattr(_onnx_network.OnnxNetwork, "_compute_fbank", compute_and_count)
    return frame_counts


def normalize_gain(samples, full_scale=1):
    return samples * (TARGET_RMS * full_scale / samples.std())


@pytest.mark.parametrize(
    ("filterbank_args", "gain"),
    [((16000, 80, "povey"), 1), ((16000, 80, "hamming"), 2**15), ((8000, 40, "povey"), 1)],
)
def test_kaldi_filterbank_matches_reference(utterance, filterbank_args, gain):
    # The reference's float32 rounding error exceeds 1e-3 in near-empty bins, so add low-frequency noise.
    brown_noise = np.random.default_rng(0).normal(0, 1e-3, len(utterance)).cumsum(dtype=np.float32)
    offset, silence = np.float32(0.01), np.zeros(999, np.float32)  # exercises the power floor
    samples = gain * np.r_[utterance + brown_noise + offset, silence]
    assert_allclose(
        KaldiFilterbank(*filterbank_args)(samples),
        compute_kaldi_frames(samples, *filterbank_args),
        atol=1e-3,
        rtol=0,
    )


@pytest.mark.parametrize(
    ("network", "full_scale", "options"),
    [
        ({}, 1, {}),
        ({"metadata": THREE_D_SPEAKER | {"normalize_samples": "0"}}, 2**15, {}),
        ({"metadata": THREE_D_SPEAKER | {"sample_rate": "8000"}}, 1, {"sample_rate": 8000}),
        ({"metadata": {}, "names": ("feature", "embedding")}, 1, {}),
        ({"metadata": WESPEAKER}, 2**15, {"window": "hamming"}),
        ({"metadata": {}, "names": ("feats", "embs")}, 2**15, {"window": "hamming"}),
        ({"metadata": WESPEAKER, "shape": ("B", "T", 40)}, 2**15, {"window": "hamming", "n_mels": 40}),
    ],
)
def test_embed_configures_front_end_from_metadata(tmp_path, utterance, network, full_scale, options):
    embedding = NeuralEmbedding(write_network(tmp_path / "custom.onnx", **network))
    speech = np.r_[utterance, utterance * np.float32(1e-4)]  # the scale matters only near the power floor
    resampled = soxr.resample(speech, SAMPLE_RATE, options.get("sample_rate", SAMPLE_RATE))
    expected = compute_expected_embedding(normalize_gain(resampled, full_scale), **options)
    assert_allclose(embedding.embed([(speech, SAMPLE_RATE)]), [expected], atol=1e-4)


def test_transform_applies_vad_and_gain_normalization(utterance):
    white_noise = np.random.default_rng(0).normal(0, 1e-4, SAMPLE_RATE).astype(np.float32)
    recording = np.r_[white_noise, utterance]
    embeddings = NeuralEmbedding(get_tiny_network_path(), sample_rate=16000).transform(
        [recording, recording / 1000]
    )
    assert embeddings.dtype == np.float32
    assert_allclose(
        embeddings,
        [compute_expected_embedding(normalize_gain(apply_vad(recording, "detector-1")[0]))] * 2,
        atol=1e-4,
    )


def test_transform_error_has_recording_index(utterance):
    with pytest.raises(sk.UnusableRecording, match=r"Recording 2 .*silent"):
        NeuralEmbedding(get_tiny_network_path(), n_jobs=2, sample_rate=16000).transform(
            [utterance, utterance, 0 * utterance]
        )


def test_embed_splits_long_speech_into_equal_chunks(network_path, utterance, inference_frame_counts):
    chunks = [
        np.resize(samples, 15 * SAMPLE_RATE) for samples in (utterance, utterance[::2], utterance[:5000])
    ]
    mean = np.mean([compute_expected_embedding(normalize_gain(chunk)) for chunk in chunks], axis=0)
    vector = NeuralEmbedding(network_path).embed([(np.concatenate(chunks), SAMPLE_RATE)])[0]
    assert inference_frame_counts == [1498] * 3
    assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-4)


def test_embed_memory_is_independent_of_duration(network_path, utterance):
    embedding, peaks = NeuralEmbedding(network_path).fit(), []
    for seconds in 40, 200:
        speech = np.resize(utterance, seconds * SAMPLE_RATE)
        tracemalloc.start()
        embedding.embed([(speech, SAMPLE_RATE)])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_embed_pads_short_speech_cyclically(network_path, utterance, inference_frame_counts):
    NeuralEmbedding(network_path).embed([(utterance[8000:9600], SAMPLE_RATE)])
    assert inference_frame_counts == [20]


def make_neural_pipeline(network_path):
    return make_pipeline(NeuralEmbedding(path=network_path), sk.EmbeddingVerifier())


def make_neural_fusion(network_path):
    return sk.ScoreFusion([("neural", make_neural_pipeline(network_path))])


def test_embedding_cache_avoids_recomputation_in_grid_search(
    network_path, small_corpus, inference_frame_counts
):
    grid = {"embeddingverifier": [sk.EmbeddingVerifier("cosine"), sk.EmbeddingVerifier("plda")]}
    search = GridSearchCV(
        make_neural_pipeline(network_path), grid, scoring=sk.eer_scorer, cv=2, error_score="raise"
    ).fit(*small_corpus)
    assert search.best_score_ > -0.3
    assert len(inference_frame_counts) == len(small_corpus[0])


def test_embedding_cache_evicts_oldest_and_returns_copies(
    network_path, small_corpus, inference_frame_counts, monkeypatch
):
    monkeypatch.setattr(_onnx_network, "CACHE_SIZE", 2)
    embedding, X = NeuralEmbedding(network_path), small_corpus[0][:3]
    first = embedding.embed(X)
    embedding.embed(X[2:])[:] = 0
    assert_array_equal(embedding.embed(X[1:]), first[1:])
    assert len(inference_frame_counts) == 3
    embedding.embed(X[:1])
    assert len(inference_frame_counts) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_transform_is_thread_safe_and_fork_safe(network_path, small_corpus):
    embedding, X = NeuralEmbedding(network_path).fit(), small_corpus[0]
    expected = NeuralEmbedding(get_tiny_network_path()).transform(X)
    with multiprocessing.get_context("fork").Pool(1) as child, ThreadPoolExecutor(4) as threads:
        forked = child.apply_async(embedding.transform, [X])
        for embeddings in [*threads.map(embedding.transform, [X] * 4), forked.get(60)]:
            assert_array_equal(embeddings, expected)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"metadata": {}}, "names no framework"),
        ({"metadata": {"framework": "nemo"}}, "framework is 'nemo'"),
        ({"metadata": WESPEAKER | {"sample_rate": "48000"}}, "sample_rate is 48000"),
        ({"metadata": WESPEAKER | {"feature_normalize_type": "per_feature"}}, "'per_feature'"),
        ({"shape": ("N", 200, 80)}, "dynamic frame axis"),
        ({"shape": ("T", 80)}, "dynamic frame axis"),
    ],
)
def test_fit_raises_on_unsupported_network(tmp_path, network, message):
    with pytest.raises(
        ValueError, match=rf"other\.onnx is not a supported WeSpeaker or 3D-Speaker .*{message}"
    ):
        NeuralEmbedding(write_network(tmp_path / "other.onnx", **network)).fit()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: b"version https://git-lfs.github.com/spec/v1\n",
        lambda content: content.replace(np.float32(1).tobytes(), np.float32("inf").tobytes()),
    ],
)
def test_transform_raises_on_corrupt_network(network_path, utterance, corrupt, capfd):
    network_path.write_bytes(corrupt(network_path.read_bytes()))
    with pytest.raises(ValueError, match=r"network\.onnx is corrupt"):
        NeuralEmbedding(path=network_path, sample_rate=16000).transform([utterance])
    assert not capfd.readouterr().err


def test_fit_raises_on_invalid_parameters(tmp_path):
    for model in "campp", None, 3:
        with pytest.raises(ValueError, match="model must be 'campplus' or the path of an ONNX file"):
            NeuralEmbedding(model, get_tiny_network_path()).fit()
    with pytest.raises(ValueError, match="path must be"):
        NeuralEmbedding("campplus", 16000).fit()
    for model in str(tmp_path / "absent.onnx"), tmp_path:
        with pytest.raises(FileNotFoundError, match="was not found at"):
            NeuralEmbedding(model).fit()


def test_fit_raises_import_error_without_neural_extra(network_path):
    script = f"""
import pickle, sys
sys.modules.update(onnxruntime=None, huggingface_hub=None)
import skspeaker
skspeaker.SpeakerVerifier()
pickle.loads({pickle.dumps(NeuralEmbedding(network_path).fit())!r}).fit()
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert errors.endswith("NeuralEmbedding needs onnxruntime: pip install 'skspeaker[neural]'\n")


#: A function that builds a model from a network path, and the name of the model's `path` parameter.
MODELS = {
    "transformer": (NeuralEmbedding, "path"),
    "pipeline": (make_neural_pipeline, "neuralembedding__path"),
    "fusion": (make_neural_fusion, "neural__neuralembedding__path"),
    "speaker_verifier": (
        lambda file: sk.SpeakerVerifier(make_neural_fusion(file)),
        "estimator__neural__neuralembedding__path",
    ),
}


def compute_output(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.transform(X)


@pytest.mark.filterwarnings("ignore:At a 1% FAR")
@pytest.mark.parametrize(("build_model", "path"), MODELS.values(), ids=MODELS)
def test_saved_model_accepts_moved_network_and_raises_on_different_weights(
    network_path, small_corpus, tmp_path, build_model, path
):
    model, X = build_model(network_path).fit(*small_corpus), small_corpus[0][:2]
    saved, digest = pickle.dumps(model), hashlib.sha256(network_path.read_bytes()).hexdigest()
    expected = compute_output(model, X)
    assert make_network_weights().tobytes()[:400] in network_path.read_bytes()
    assert make_network_weights().tobytes()[:400] not in saved
    assert b"pathlib" not in saved

    moved = network_path.rename(tmp_path / "moved.onnx")
    model = pickle.loads(saved)
    with pytest.raises(FileNotFoundError, match=rf"{digest}.*network\.onnx.*set_params\(path="):
        compute_output(model, X)
    model.set_params(**{path: write_network(tmp_path / "other.onnx", gain=-1)})
    with pytest.raises(ValueError, match=rf"other\.onnx has different weights .*expected {digest}"):
        compute_output(model, X)
    model.set_params(**{path: moved})
    assert_array_equal(compute_output(pickle.loads(pickle.dumps(model)), X), expected)


def test_transform_requires_refit_after_network_is_overwritten(network_path, utterance):
    embedding = NeuralEmbedding(network_path, sample_rate=16000).fit()
    before = embedding.transform([utterance])
    write_network(network_path, WESPEAKER, gain=-1)
    with pytest.raises(ValueError, match="different weights"):
        embedding.transform([utterance])
    assert embedding.fit().digest_ == hashlib.sha256(network_path.read_bytes()).hexdigest()
    assert not np.allclose(embedding.transform([utterance]), before)


def test_set_params_relocates_only_specified_network(network_path, small_corpus, tmp_path):
    other = write_network(tmp_path / "other.onnx", gain=-1)
    model = sk.ScoreFusion(
        [("one", make_neural_pipeline(network_path)), ("two", make_neural_pipeline(other))]
    ).fit(*small_corpus)
    expected = model.decision_function(small_corpus[0])
    model.set_params(one__neuralembedding__path=shutil.move(network_path, tmp_path / "moved.onnx"))
    assert_array_equal(model.decision_function(small_corpus[0]), expected)


@pytest.fixture(scope="module")
def campplus(speech_directory):
    return speech_directory.parent / "models" / "campplus_zh_en.onnx"


@pytest.fixture(scope="module")
def read_speech(speech_directory):
    """The first 2.5 s of three clips by each of six speakers."""
    paths, speakers = load_folder(speech_directory / "read")
    indices = np.concatenate([np.flatnonzero(speakers == name)[:3] for name in np.unique(speakers)[:6]])
    return [sk.load_audio(paths[index])[:40_000] for index in indices], speakers[indices]


def test_kaldi_filterbank_matches_reference_on_real_speech(read_speech):
    for samples in read_speech[0]:
        assert_allclose(
            KaldiFilterbank(SAMPLE_RATE, 80, "povey")(samples),
            compute_kaldi_frames(samples),
            atol=1e-3,
            rtol=0,
        )


def test_campplus_matches_reference_front_end(campplus, read_speech):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, X = onnxruntime.InferenceSession(campplus, options), read_speech[0][::6]
    for samples, vector in zip(
        X, NeuralEmbedding(path=campplus, sample_rate=16000).transform(X), strict=True
    ):
        frames = compute_kaldi_frames(apply_vad(samples, "detector-1")[0])
        expected = session.run(None, {"x": (frames - frames.mean(axis=0))[None]})[0][0]
        assert vector @ expected / np.linalg.norm(expected) > 0.999


def test_campplus_separates_speakers(campplus, read_speech):
    embeddings = NeuralEmbedding(path=campplus, sample_rate=16000).transform(read_speech[0])
    cosines, is_same = embeddings @ embeddings.T, read_speech[1][:, None] == read_speech[1]
    assert cosines[is_same].min() > cosines[~is_same].max()


def test_campplus_accepts_any_duration(campplus, speech_directory):
    samples = sk.load_audio(load_folder(speech_directory / "background")[0][0])
    # CAM++ pools over 2 s segments, and older onnxruntime releases miscompute lengths just above 2 s.
    clips = [(samples[: round(seconds * SAMPLE_RATE)], SAMPLE_RATE) for seconds in (2.015, 2.115, 0.1)]
    one_segment, longer, shortest = NeuralEmbedding(path=campplus).embed(clips)
    assert one_segment @ longer > 0.97
    assert np.linalg.norm(shortest) == pytest.approx(1)


@pytest.mark.parametrize("n_mels", [40, 64])
def test_wespeaker_export_without_metadata_requires_network_sample_rate(tmp_path, synthetic_corpus, n_mels):
    X, options = synthetic_corpus[0][:2], {"names": ("feats", "embs"), "shape": ("N", "T", n_mels)}
    export = write_network(tmp_path / "export.onnx", {}, **options)
    with pytest.raises(ValueError, match=f"{n_mels} mel bins.*network_sample_rate=8000"):
        NeuralEmbedding(export).fit()
    extractors = [NeuralEmbedding(export, network_sample_rate=rate).fit() for rate in (8000, 16000)]
    assert extractors[0].model_id != extractors[1].model_id
    for extractor in extractors:
        metadata = WESPEAKER | {"sample_rate": str(extractor.network_sample_rate)}
        labeled = write_network(tmp_path / f"{extractor.network_sample_rate}.onnx", metadata, **options)
        assert_allclose(extractor.transform(X), NeuralEmbedding(labeled).transform(X))
