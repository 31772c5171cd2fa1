"""Downloads of a pretrained network and of the reference speech, from a loopback server."""

import csv
import hashlib
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import soundfile
from huggingface_hub import constants
from numpy.testing import assert_array_equal

from skspeaker import NeuralEmbedding, XVector
from skspeaker.calibration import _system
from skspeaker.datasets import _reference_speech, fetch_reference_speech
from skspeaker.features import _hub
from tests.tiny_network import get_tiny_network_path

CAMPPLUS = _hub.HUB_FILES["campplus"]
NETWORK_PATH = f"/{CAMPPLUS.repository}/resolve/{CAMPPLUS.revision}/{CAMPPLUS.filename}"
CLIPS = {f"/en/clips/{index:02}.mp3": f"clip {index}".encode() for index in range(12)}


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`, with the headers of the Hugging Face Hub."""

    def do_HEAD(self):
        content = self.server.files.get(self.path, b"")
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{compute_sha256(content)}"')
        self.send_header("X-Repo-Commit", CAMPPLUS.revision)
        self.end_headers()

    def do_GET(self):
        if self.path in self.server.rate_limited_paths:
            self.server.rate_limited_paths.remove(self.path)
            self.send_error(429)
            return
        self.server.downloads.append(self.path)
        self.server.active_requests.append(self.path)
        self.server.max_concurrency = max(self.server.max_concurrency, len(self.server.active_requests))
        time.sleep(self.server.delay)
        self.server.active_requests.remove(self.path)
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b""))

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files, server.delay, server.rate_limited_paths = {}, 0, set()
        server.downloads, server.active_requests, server.max_concurrency = [], [], 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    """Serve the tiny network as CAM++ from a mock Hugging Face Hub."""
    server.files[NETWORK_PATH] = get_tiny_network_path().read_bytes()
    monkeypatch.setitem(
        _hub.HUB_FILES, "campplus", CAMPPLUS._replace(sha256=compute_sha256(server.files[NETWORK_PATH]))
    )
    # huggingface_hub reads its environment variables only as it is imported.
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    yield server
    _hub.download.cache_clear()


def test_neural_embedding_downloads_once_then_works_offline(hub, synthetic_corpus, monkeypatch):
    X = synthetic_corpus[0][:2]
    embedding = NeuralEmbedding("campplus").fit()
    assert embedding.digest_ == compute_sha256(hub.files[NETWORK_PATH])
    _hub.download.cache_clear()  # as in a new process
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_array_equal(embedding.transform(X), NeuralEmbedding(get_tiny_network_path()).transform(X))
    assert hub.downloads.count(NETWORK_PATH) == 1


@pytest.mark.parametrize("is_offline", [True, False], ids=["offline", "not found"])
def test_neural_embedding_download_error_suggests_path(hub, monkeypatch, is_offline):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
    hub.files = {}
    with pytest.raises(OSError, match=rf"download failed.*{NETWORK_PATH}.*path="):
        NeuralEmbedding("campplus").fit()


def test_neural_embedding_discards_corrupt_download(hub, tmp_path):
    valid_content = hub.files[NETWORK_PATH]
    hub.files[NETWORK_PATH] = corrupt_content = (
        valid_content[:999] + bytes([valid_content[999] ^ 1]) + valid_content[1000:]
    )
    with pytest.raises(OSError, match=r"corrupt.*SHA-256"):
        NeuralEmbedding("campplus").fit()
    assert corrupt_content not in [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    hub.files[NETWORK_PATH] = valid_content
    assert NeuralEmbedding("campplus").fit().digest_ == compute_sha256(valid_content)


def test_neural_embedding_path_skips_download_and_checksum(hub, monkeypatch):
    monkeypatch.setitem(_hub.HUB_FILES, "campplus", CAMPPLUS)
    assert NeuralEmbedding("campplus", get_tiny_network_path()).fit().digest_ != CAMPPLUS.sha256
    assert not hub.downloads


@pytest.fixture
def corpus(server, tmp_path, monkeypatch):
    """Serve three clips for each of four speakers, and patch the reference list to match."""
    server.files.update(CLIPS)
    rows = [f"{path[1:]},{index // 3:03},{compute_sha256(CLIPS[path])}" for index, path in enumerate(CLIPS)]
    (tmp_path / "list.csv").write_text("\n".join(["path,speaker,sha256", *rows]))
    monkeypatch.setattr(_reference_speech, "REFERENCE_SPEECH_LIST", tmp_path / "list.csv")
    monkeypatch.setenv("SKSPEAKER_DATA", str(tmp_path / "cache"))
    return server


def test_fetch_reference_speech_downloads_once_with_bounded_concurrency(corpus, tmp_path):
    corpus.delay = 0.05
    with ThreadPoolExecutor(2) as pool:
        (X, y), (X_second, _) = pool.map(lambda _: fetch_reference_speech(url=corpus.url), range(2))
    assert X_second == X
    assert X[0].is_relative_to(tmp_path / "cache")
    assert [file.read_bytes() for file in X] == list(CLIPS.values())
    assert y.tolist() == ["000"] * 3 + ["001"] * 3 + ["002"] * 3 + ["003"] * 3
    assert sorted(corpus.downloads) == list(CLIPS)
    assert 1 < corpus.max_concurrency <= 4


def test_fetch_reference_speech_retries_rate_limited_clips(corpus):
    corpus.rate_limited_paths = set(CLIPS)
    assert [file.read_bytes() for file in fetch_reference_speech(url=corpus.url)[0]] == list(CLIPS.values())
    assert not corpus.rate_limited_paths


def test_fetch_reference_speech_limits_n_speakers(corpus, tmp_path):
    X, y = fetch_reference_speech(2, data_home=tmp_path / "custom", url=f"{corpus.url}/")
    assert (set(y), len(corpus.downloads)) == ({"000", "001"}, 6)
    assert X[0].is_relative_to(tmp_path / "custom")
    with pytest.raises(ValueError, match="n_speakers must be"):
        fetch_reference_speech(0, url=corpus.url)


@pytest.mark.parametrize(("content", "message"), [(b"", "failed"), (b"<html>Sign in</html>", "is corrupt")])
def test_fetch_reference_speech_resumes_after_failure(corpus, content, message):
    last_path = "/en/clips/11.mp3"
    corpus.files[last_path] = content
    with pytest.raises(OSError, match=f"{last_path} {message}"):
        fetch_reference_speech(url=corpus.url)
    corpus.files, corpus.downloads = CLIPS, []
    assert fetch_reference_speech(url=corpus.url)[0][-1].read_bytes() == CLIPS[last_path]
    assert corpus.downloads == [last_path]


def test_fetch_reference_speech_failure_cancels_pending_downloads(corpus, monkeypatch):
    monkeypatch.setattr(_reference_speech, "_MAX_CONCURRENT_DOWNLOADS", 1)
    corpus.files, corpus.delay = {}, 0.05
    with pytest.raises(OSError, match="failed"):
        fetch_reference_speech(url=corpus.url)
    assert len(corpus.downloads) < len(CLIPS) / 2


def test_fetch_reference_speech_replaces_truncated_file(corpus):
    file = fetch_reference_speech(url=corpus.url)[0][0]
    file.write_bytes(b"cl")
    fetch_reference_speech(url=corpus.url)
    assert file.read_bytes() == b"clip 0"
    assert len(corpus.downloads) == len(CLIPS) + 1


def test_reference_speech_list_has_distinct_recordings_per_speaker():
    with _reference_speech.REFERENCE_SPEECH_LIST.open() as file:
        rows = list(csv.DictReader(file))
    counts = Counter(int(row["speaker"]) for row in rows)
    assert list(counts) == list(range(320))
    assert list(counts.values()) == sorted(counts.values(), reverse=True)
    assert set(counts.values()) == {2, 3, 4, 5}
    assert len({row["sha256"] for row in rows}) == len(rows)


def get_stub_calibration(*_):
    """Skip calibration, because the served clips are not audio. test_network_calibration.py covers it."""
    return _system.load_system(XVector(), None).calibration._replace(compensation=None)  # of another network


def test_pretrained_manual_code_blocks_run(hub, corpus, synthetic_corpus, tmp_path, monkeypatch):
    """These blocks download files, so they are marked "py", which test_docs.py skips."""
    page = (Path(__file__).parents[2] / "docs" / "pretrained.md").read_text("utf-8")
    monkeypatch.setattr(_reference_speech, "_COMMON_VOICE_URL", corpus.url)
    monkeypatch.setattr(_system, "get_network_calibration", get_stub_calibration)
    monkeypatch.chdir(tmp_path)
    for index, (recording, speaker) in enumerate(zip(*synthetic_corpus, strict=True)):
        Path(f"speakers/{speaker}").mkdir(parents=True, exist_ok=True)
        soundfile.write(f"speakers/{speaker}/{index}.wav", *recording)
    soundfile.write("door.wav", *synthetic_corpus[0][0])
    exec("\n".join(re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), {})
    assert {NETWORK_PATH, *CLIPS} <= set(corpus.downloads)
