"""A FastAPI service that enrolls and verifies speakers, and stores their voiceprints in SQLite.

    pip install fastapi uvicorn
    python examples/web_service.py speakers.db [--port 8000]

    curl --data-binary @mina_1.m4a localhost:8000/speakers/mina/utterances    # once per enrollment utterance
    curl --data-binary @door.webm localhost:8000/speakers/mina/verify
    curl -X DELETE localhost:8000/speakers/mina

It is stateless between requests, so any number of processes can share the database.
It has no authentication, so it binds to the loopback interface only. Any client can enroll any speaker.
"""

import argparse
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from skspeaker import SpeakerVerifier, UnusableRecording

MAX_BODY_BYTES = 10_000_000
MAX_DURATION = 60  # seconds


class SpeakerStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch(mode=0o600)  # voiceprints are biometric data
        with self.connect() as database:
            database.execute("CREATE TABLE IF NOT EXISTS speakers (name TEXT PRIMARY KEY, voiceprint BLOB)")

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
            database.execute("PRAGMA secure_delete = ON")
            yield database

    def add_utterance(self, name: str, audio: bytes) -> dict:
        with self.connect() as database:
            database.execute("BEGIN IMMEDIATE")  # serializes concurrent read-modify-write updates
            previous_voiceprints = fetch_voiceprints(database, name)
            voiceprint = (
                build_verifier(previous_voiceprints).enroll(audio, name, if_exists="add").export_speaker(name)
            )
            database.execute("REPLACE INTO speakers VALUES (?, ?)", (name, voiceprint))
        # A duplicate or outlier utterance leaves the voiceprint unchanged.
        return {"name": name, "counted": voiceprint not in previous_voiceprints}

    def verify_speaker(self, name: str, audio: bytes) -> dict:
        with self.connect() as database:
            stored_voiceprints = fetch_voiceprints(database, name)
        if not stored_voiceprints:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"{name!r} is not enrolled.")
        decision = build_verifier(stored_voiceprints).explain(audio, name)
        # The response omits the score, which would let an impostor hill-climb toward the threshold.
        return {"accepted": decision.accepted, "reason": decision.reason}

    def remove_speaker(self, name: str) -> dict:
        with self.connect() as database:
            if not database.execute("DELETE FROM speakers WHERE name = ?", (name,)).rowcount:
                raise HTTPException(HTTPStatus.NOT_FOUND, f"{name!r} is not enrolled.")
        return {"name": name}


def fetch_voiceprints(database: sqlite3.Connection, name: str) -> list[bytes]:
    return [data for (data,) in database.execute("SELECT voiceprint FROM speakers WHERE name = ?", (name,))]


def build_verifier(voiceprints: list[bytes]) -> SpeakerVerifier:
    return SpeakerVerifier(max_duration=MAX_DURATION).import_speaker(voiceprints)


async def read_body(request: Request) -> bytes:
    """Return the raw body, whatever its Content-Type: curl labels an upload as a form."""
    return await request.body()


async def reject_cross_site_request(request: Request) -> None:
    """Block cross-site request forgery from a local browser."""
    if "Origin" in request.headers:
        raise HTTPException(HTTPStatus.FORBIDDEN, "Requests with an Origin header are forbidden.")


def make_error_response(request: Request, error: Exception) -> JSONResponse:
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case UnusableRecording():
            return JSONResponse({"error": str(error), "reason": error.code}, HTTPStatus.UNPROCESSABLE_CONTENT)
    return JSONResponse({"error": str(error)}, HTTPStatus.BAD_REQUEST)


def create_app(database_path: Path) -> FastAPI:
    store = SpeakerStore(database_path)
    app = FastAPI(
        max_body_size=MAX_BODY_BYTES,
        dependencies=[Depends(reject_cross_site_request)],
        exception_handlers={HTTPException: make_error_response, ValueError: make_error_response},
    )

    # FastAPI runs these synchronous handlers in a thread pool. With ":path", a name may contain a slash.
    @app.post("/speakers/{name:path}/utterances")
    def add_utterance(name: str, audio: Annotated[bytes, Depends(read_body)]) -> dict:
        return store.add_utterance(name, audio)

    @app.post("/speakers/{name:path}/verify")
    def verify_speaker(name: str, audio: Annotated[bytes, Depends(read_body)]) -> dict:
        return store.verify_speaker(name, audio)

    @app.delete("/speakers/{name:path}")
    def remove_speaker(name: str) -> dict:
        return store.remove_speaker(name)

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database", type=Path, help="SQLite file, created if it does not exist")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    uvicorn.run(create_app(args.database), host="127.0.0.1", port=args.port)
