"""HTTP downloads that reuse their connections and retry."""

from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from requests import Session

_MAX_RETRIES, _BACKOFF_SECONDS = 6, 1.0  # the wait doubles with each retry, unless Retry-After sets it
_MAX_RETRY_AFTER_SECONDS = 300
_RETRIED_STATUSES = (429, 500, 502, 503, 504)
_MAX_TRANSFERS = 3  # of a response whose body is interrupted
_TIMEOUT_SECONDS = 30
_BLOCK_SIZE = 2**16


def open_session() -> Session:
    """Return a session that retries rate limits and server errors. Offline, it fails at once."""
    from requests import Session
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    retry = Retry(
        _MAX_RETRIES,
        connect=1,
        other=0,
        status_forcelist=_RETRIED_STATUSES,
        backoff_factor=_BACKOFF_SECONDS,
        retry_after_max=_MAX_RETRY_AFTER_SECONDS,
        raise_on_status=False,
    )
    session = Session()
    for prefix in "http://", "https://":
        session.mount(prefix, HTTPAdapter(max_retries=retry))
    return session


def download_to_file(session: Session, url: str, file: BinaryIO, *, progress: bool = False) -> None:
    """Replace the content of `file` with that of `url`, or raise an OSError."""
    from tqdm import tqdm

    for attempt in range(1, _MAX_TRANSFERS + 1):
        file.seek(0)
        file.truncate()
        with session.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            size = int(response.headers.get("Content-Length", 0)) or None
            try:
                with tqdm(total=size, unit="B", unit_scale=True, disable=None if progress else True) as bar:
                    for block in response.iter_content(_BLOCK_SIZE):
                        bar.update(file.write(block))
                return
            except OSError:
                if attempt == _MAX_TRANSFERS:
                    raise
