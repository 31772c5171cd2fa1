"""The example service, over loopback."""

import io
import json
import runpy
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from threading import Barrier, Thread
from urllib.parse import quote

import pytest
import soundfile
import uvicorn

from skspeaker import SpeakerVerifier

SERVICE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "web_service.py"))
NAME = "mi/na'); DROP TABLE speakers; --"
SPEAKER_PATH = f"/speakers/{quote(NAME, safe='')}"


@pytest.fixture
def send_request(tmp_path):
    def send_request(method, path, body=b"", headers=None):
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            is_json = response.getheader("Content-Type") == "application/json"
            return response.status, json.load(response) if is_json else response.read()

    server = uvicorn.Server(uvicorn.Config(SERVICE["create_app"](tmp_path / "voices.db"), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        yield send_request
        server.should_exit = True
        thread.join()


def encode_wav(recording):
    file = io.BytesIO()
    soundfile.write(file, *recording, format="wav")
    return file.getvalue()


def test_web_service_enrolls_verifies_and_removes(send_request, synthetic_corpus, tmp_path):
    X = list(map(encode_wav, synthetic_corpus[0][:12]))
    with ThreadPoolExecutor(4) as pool:
        responses = list(
            pool.map(lambda utterance: send_request("POST", f"{SPEAKER_PATH}/utterances", utterance), X[:4])
        )
    assert responses == [(200, {"name": NAME, "counted": True})] * 4
    assert send_request("POST", f"{SPEAKER_PATH}/utterances", X[0]) == (200, {"name": NAME, "counted": False})
    for audio, reason in (X[5], "accepted"), (X[11], "another_voice"), (b"<html>", "unreadable"):
        expected = {"accepted": reason == "accepted", "reason": reason}
        assert send_request("POST", f"{SPEAKER_PATH}/verify", audio) == (200, expected)

    with closing(sqlite3.connect(tmp_path / "voices.db")) as database:
        [(data,)] = database.execute("SELECT voiceprint FROM speakers")
    stored, direct = SpeakerVerifier().import_speaker(data), SpeakerVerifier().enroll(X[:4], NAME)
    assert stored.score_samples(X[5]) == pytest.approx(direct.score_samples(X[5]), abs=1e-3)

    assert send_request("DELETE", SPEAKER_PATH)[0] == 200
    assert (
        send_request("POST", f"{SPEAKER_PATH}/verify", X[5])[0]
        == send_request("DELETE", SPEAKER_PATH)[0]
        == 404
    )
    assert data[100:200] not in (tmp_path / "voices.db").read_bytes()


def test_web_service_returns_4xx_for_invalid_requests(send_request, synthetic_corpus):
    status, body = send_request("POST", f"{SPEAKER_PATH}/utterances", b"<html>")
    assert (status, body["reason"]) == (422, "unreadable")
    assert send_request("POST", "/speakers/%20/utterances", encode_wav(synthetic_corpus[0][0]))[0] == 400
    assert send_request("POST", "/elsewhere")[0] == 404
    assert (
        send_request("POST", f"{SPEAKER_PATH}/utterances", headers={"Content-Length": "99999999"})[0] == 413
    )
    assert send_request("POST", f"{SPEAKER_PATH}/utterances", headers={"Origin": "null"})[0] == 403


def test_web_service_reads_chunked_upload(send_request, synthetic_corpus):
    audio = encode_wav(synthetic_corpus[0][0])
    path, headers = f"{SPEAKER_PATH}/utterances", {"Content-Type": "application/x-www-form-urlencoded"}
    chunks = iter([audio[:1000], audio[1000:]])  # http.client sends an iterator with chunked encoding
    assert send_request("POST", path, chunks, headers) == (200, {"name": NAME, "counted": True})
    assert send_request("POST", path, audio) == (200, {"name": NAME, "counted": False})
    assert send_request("POST", path, iter([bytes(SERVICE["MAX_BODY_BYTES"] + 1)]))[0] == 413


def test_web_service_answers_64_concurrent_clients(send_request, synthetic_corpus):
    audio, barrier = encode_wav(synthetic_corpus[0][0]), Barrier(64)
    send_request("POST", f"{SPEAKER_PATH}/utterances", audio)

    def run_client(index):
        barrier.wait()
        path = f"{SPEAKER_PATH}/verify" if index % 8 else f"/speakers/{index}/utterances"
        return send_request("POST", path, audio)[0]

    with ThreadPoolExecutor(64) as pool:
        assert list(pool.map(run_client, range(64))) == [200] * 64


def test_web_service_does_not_truncate_name_at_newline(send_request, synthetic_corpus):
    send_request("POST", f"{SPEAKER_PATH}/utterances", encode_wav(synthetic_corpus[0][0]))
    assert send_request("DELETE", f"{SPEAKER_PATH}%0A")[0] in (400, 404)
    assert send_request("DELETE", SPEAKER_PATH)[0] == 200
