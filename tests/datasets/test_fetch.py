import hashlib
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from skspeaker.datasets import _fetch, fetch_arabic_commands, fetch_fsdd, fetch_librispeech

CONTENT = np.random.default_rng(0).bytes(30_000)
DIGITS = ["fsdd/recordings/0_theo_0.wav", "fsdd/recordings/7_theo_1.wav", "fsdd/recordings/7_lucas_12.wav"]


def make_archive(names, links=()):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(CONTENT)
            tar.addfile(member, io.BytesIO(CONTENT))
    return data.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.n_requests += 1
        status, headers = self.server.failures.pop(0) if self.server.failures else (200, {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SKSPEAKER_DATA", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.n_requests = f"http://127.0.0.1:{server.server_port}/corpus.tar.gz", 0
        server.body, server.failures = make_archive(DIGITS), []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_fetch_fsdd_downloads_once(server):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fetch_fsdd(url=server.url)[0], range(2))
    assert first == second
    assert [file.read_bytes() for file in first] == [CONTENT] * 3
    X, y, phrases = fetch_fsdd(7, return_phrases=True, url=server.url)
    assert [file.name for file in X] == ["7_lucas_12.wav", "7_theo_1.wav"]
    assert (y.tolist(), phrases.tolist()) == (["lucas", "theo"], ["7", "7"])
    assert server.n_requests == 1


def test_fetch_arabic_commands_returns_speakers_and_phrases(server, tmp_path):
    names = ["dataset/rotate/00000021_NO_06.wav", "dataset/zoom in/00000001_NO_06.wav"]
    server.body = make_archive(f"asc/{name}" for name in [*names, "background_noise/boiler.wav", "README.md"])
    X, y, phrases = fetch_arabic_commands(return_phrases=True, data_home=tmp_path / "custom", url=server.url)
    assert (y.tolist(), phrases.tolist()) == (["00000001", "00000021"], ["zoom in", "rotate"])
    assert X[0].is_relative_to(tmp_path / "custom")
    with pytest.raises(ValueError, match="one of rotate, zoom in"):
        fetch_arabic_commands("spin", url=server.url)


def test_fetch_librispeech_verifies_checksum(server, monkeypatch):
    names = ["84/121/84-121-0000.flac", "84/121/84-121.trans.txt", "84/550/84-550-0001.flac"]
    server.body = make_archive(f"LibriSpeech/dev-clean/{name}" for name in names)
    with pytest.raises(ValueError, match="SHA256"):
        fetch_librispeech(url=server.url)
    with pytest.raises(ValueError, match="subset must be one of dev-clean"):
        fetch_librispeech("dev", url=server.url)
    monkeypatch.setitem(_fetch._LIBRISPEECH_SHA256, "dev-clean", hashlib.sha256(server.body).hexdigest())
    _, y, sessions = fetch_librispeech(return_sessions=True, url=server.url)
    assert (y.tolist(), sessions.tolist()) == (["84", "84"], ["84/121", "84/550"])


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda body: body[: len(body) // 2],
        lambda body: body[:-4],
        lambda body: body[:9000] + bytes([body[9000] ^ 1]) + body[9001:],
        lambda body: b"<html>Sign in to the network</html>",
        lambda body: make_archive(["other/readme.txt"]),
    ],
)
def test_fetch_fsdd_cleans_up_after_corrupt_download(server, tmp_path, corrupt):
    valid_body, server.body = server.body, corrupt(server.body)
    with pytest.raises(OSError, match=r"corrupt or truncated|contains no recordings"):
        fetch_fsdd(url=server.url)
    assert not [path for path in (tmp_path / "cache").iterdir() if path.suffix != ".lock"]
    server.body = valid_body
    assert len(fetch_fsdd(url=server.url)[0]) == 3


def test_fetch_fsdd_retries_after_rate_limit_server_error_and_interrupted_body(server, monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    server.failures = [
        (429, {"Retry-After": "7"}),
        (503, {}),
        (502, {}),
        (200, {"Content-Length": "9999999"}),
    ]
    assert len(fetch_fsdd(url=server.url)[0]) == 3
    assert (waits, server.n_requests) == ([7, 2, 4], 5)


@pytest.mark.parametrize(("status", "n_requests"), [(429, 7), (404, 1)])
def test_fetch_fsdd_raises_for_a_persistent_error(server, monkeypatch, status, n_requests):
    monkeypatch.setattr("time.sleep", lambda _: None)
    server.failures = [(status, {})] * 99
    with pytest.raises(OSError, match=str(status)):
        fetch_fsdd(url=server.url)
    assert server.n_requests == n_requests


def test_fetch_fsdd_discards_stale_staging_directory(server, tmp_path):
    staging = tmp_path / "cache/fsdd.partial"
    (staging / "fsdd/stale/0").mkdir(parents=True)
    (staging / "fsdd/stale/0/0_stale_0.wav").touch()
    (staging / "archive.tar.gz").write_bytes(server.body[:100])
    assert fetch_fsdd(url=server.url)[1].tolist() == ["lucas", "theo", "theo"]


def test_fetch_fsdd_writes_only_inside_cache(server, tmp_path):
    traversal_names = [
        "../../../stray.wav",
        f"{tmp_path}/stray.wav",
        "fsdd/recordings/1_../../../../../stray_1.wav",
    ]
    server.body = make_archive([*traversal_names, *DIGITS], links=[(DIGITS[0], str(tmp_path / "stray.wav"))])
    X, _ = fetch_fsdd(url=server.url)
    assert len(X) == 3
    assert {file for file in tmp_path.rglob("*") if "stray" in file.name or file.is_symlink()} == set()
