"""Speaker embeddings in Kaldi's ark and scp files."""

import codecs
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from skspeaker._typing import FilePath
from skspeaker.datasets._kaldi_archive import read_key, read_vector, write_vector
from skspeaker.datasets._kaldi_tables import check_kaldi_name, parse_speaker, read_kaldi_table
from skspeaker.datasets._text import find_file
from skspeaker.utils import check_labels, open_atomically

_SUFFIXES = (".scp", ".ark")
_STEMS = ("xvector", "ivector", "embedding", "embeddings")  # of the file in a directory, by precedence


def load_kaldi_embeddings(
    path: FilePath,
    *,
    utt2spk: FilePath | None = None,
    root: FilePath = ".",
    return_names: bool = False,
    encoding: str = "utf-8-sig",
) -> tuple:
    """Load one embedding per utterance from a Kaldi scp or ark file, binary or text.

    No command is run and nothing is unpickled: such an entry raises a ValueError. Binary archives require
    the ``kaldi`` extra.

    Parameters
    ----------
    path : path
        An scp file, an ark file, or a directory that has one named ``xvector``, ``ivector``, ``embedding``
        or ``embeddings``. A file is read as an archive unless its suffix is ``.scp``.
    utt2spk : path, optional
        The table of speaker labels, which may list additional utterances. The default is the ``utt2spk``
        beside the file, if there is one and it lists any of the utterances.
    root : path, default="."
        The base of relative paths in an scp file. As in Kaldi, the default is the working directory.
    return_names : bool, default=False
        Whether to return ``names`` too.
    encoding : str, default="utf-8-sig"
        Of the scp file and `utt2spk`. The default reads UTF-8, with or without a byte-order mark.

    Returns
    -------
    X : float32 ndarray of shape (n_utterances, n_features)
        The embeddings, in the order of the file.
    y : ndarray of str, shape (n_utterances,), or None
        The speaker labels. None without an `utt2spk`.
    names : list of str
        The utterance IDs. ``dict(zip(names, X))`` can be passed to :func:`score_trial_list`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = Path(directory, "xvector.ark").write_text("ana-1 [ 1 0.5 ]\\nbo-1 [ 0 -2 ]")
    ...     _ = Path(directory, "utt2spk").write_text("ana-1 ana\\nbo-1 bo")
    ...     X, y = load_kaldi_embeddings(directory)
    >>> X.tolist(), y.tolist()
    ([[1.0, 0.5], [0.0, -2.0]], ['ana', 'bo'])
    """
    file_path = _find_embedding_file(Path(path).expanduser())
    if file_path.suffix.lower() == ".scp":
        vectors = _read_scp(file_path, Path(root).expanduser().absolute(), encoding)
    else:
        vectors = _read_ark(file_path)
    names = list(vectors)
    X = _stack_vectors(file_path, vectors)
    table_path = file_path.with_name("utt2spk") if utt2spk is None else Path(utt2spk).expanduser()
    y = _read_speakers(table_path, names, encoding, is_required=utt2spk is not None)
    return (X, y, names) if return_names else (X, y)


def _find_embedding_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    candidates = (path / f"{stem}{suffix}" for stem in _STEMS for suffix in _SUFFIXES)
    if file_path := next(filter(Path.is_file, candidates), None):
        return file_path
    raise ValueError(
        f"{path} has no .scp or .ark file named {' or '.join(_STEMS)}. Pass the path of the file."
    )


def _read_scp(path: Path, root: Path, encoding: str) -> dict[str, np.ndarray]:
    find_archive = cache(partial(find_file, directory=root))

    def parse_location(text: str) -> tuple[Path, int]:
        if text.startswith("|") or text.endswith("|"):
            raise ValueError(f"expected 'file.ark:offset', got the command {text!r:.80}, which is never run")
        name, _, offset = text.rpartition(":")
        if not (name and offset.isdecimal()):
            name, offset = text, "0"
        if not (archive := find_archive(name)):
            raise ValueError(
                f"there is no file {name}. Relative paths are resolved against root={root}. "
                "If the archive has moved, pass its path instead"
            )
        if int(offset) >= archive.stat().st_size:
            raise ValueError(f"the offset {offset} is beyond the end of {archive}")
        return archive, int(offset)

    locations = read_kaldi_table(path, parse_location, encoding)
    offsets_by_archive: dict[Path, dict[str, int]] = defaultdict(dict)
    for name, (archive, offset) in locations.items():
        offsets_by_archive[archive][name] = offset
    vectors = {}
    for archive, offsets in offsets_by_archive.items():
        with archive.open("rb") as file:
            for name, offset in offsets.items():
                file.seek(offset)
                try:
                    vectors[name] = read_vector(file)
                except ValueError as error:
                    raise ValueError(f"{path}, entry {name!r} at {archive}:{offset}: {error}.") from error
    return {name: vectors[name] for name in locations}


def _read_ark(path: Path) -> dict[str, np.ndarray]:
    vectors: dict[str, np.ndarray] = {}
    with path.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        try:
            while name := read_key(file).decode():
                if name in vectors:
                    raise ValueError(f"{name!r} is listed twice")
                vectors[name] = read_vector(file)
        except ValueError as error:
            cause = "expected a key in UTF-8" if isinstance(error, UnicodeError) else error
            raise ValueError(f"{path}, entry {len(vectors) + 1}: {cause}.") from error
    if not vectors:
        raise ValueError(f"{path} is empty.")
    return vectors


def _stack_vectors(path: Path, vectors: dict[str, np.ndarray]) -> np.ndarray:
    first_name, first_vector = next(iter(vectors.items()))
    for name, vector in vectors.items():
        if len(vector) != len(first_vector):
            raise ValueError(
                f"{path}: {name!r} has {len(vector)} values; expected {len(first_vector)}, "
                f"as {first_name!r} has."
            )
        if not np.isfinite(vector).all():
            raise ValueError(f"{path}: {name!r} contains NaN or infinity; expected finite values.")
    return np.array(list(vectors.values()), np.float32)


def _read_speakers(path: Path, names: list[str], encoding: str, *, is_required: bool) -> np.ndarray | None:
    speakers = read_kaldi_table(path, parse_speaker, encoding) if is_required or path.is_file() else {}
    missing_names = [name for name in names if name not in speakers]
    if len(missing_names) == len(names) and not is_required:  # such as the speaker means in spk_xvector.scp
        return None
    if missing_names:
        raise ValueError(f"{path} has no line for the utterance {missing_names[0]!r}.")
    return np.array([speakers[name] for name in names])


def save_kaldi_embeddings(
    path: FilePath, X: ArrayLike, names: Sequence[str], y: ArrayLike | None = None
) -> None:
    """Write embeddings as a binary Kaldi ark file and its scp file. It requires the ``kaldi`` extra.

    Existing files are replaced only after all the new ones are written. The archive has mode 0600, as a
    saved model does, and the scp file refers to it by its absolute path.

    Parameters
    ----------
    path : path
        A name that ends in ``.ark`` or ``.scp``, for both files, or a directory for ``xvector.ark`` and
        ``xvector.scp``. A missing directory is created.
    X : array-like of shape (n_utterances, n_features)
        The embeddings, which are stored as float32.
    names : sequence of str of length n_utterances
        Distinct utterance IDs, without whitespace or control characters. Kaldi's tools expect them sorted.
    y : array-like of shape (n_utterances,), optional
        The speaker labels, which are written to ``utt2spk`` in the same directory. Its lines for other
        utterances are retained.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_kaldi_embeddings(directory, [[1.0, 0.5], [0.0, -2.0]], ["ana-1", "bo-1"], ["ana", "bo"])
    ...     sorted(path.name for path in Path(directory).iterdir())
    ['utt2spk', 'xvector.ark', 'xvector.scp']
    """
    embeddings, keys = np.asarray(X, np.float32), list(map(str, names))
    if embeddings.ndim != 2 or embeddings.size == 0 or len(embeddings) != len(keys):
        raise ValueError(
            f"X has shape {embeddings.shape}; expected ({len(keys)}, n_features), one row per name."
        )
    if len(set(keys)) < len(keys):
        raise ValueError(f"names contains {Counter(keys).most_common(1)[0][0]!r} more than once.")
    speakers = [] if y is None else list(map(str, check_labels(y, len(keys))))
    for name in keys + speakers:
        check_kaldi_name(name)

    file_path = Path(path).expanduser().absolute()
    if file_path.suffix.lower() not in _SUFFIXES:
        file_path /= _STEMS[0]
    file_path.parent.mkdir(parents=True, exist_ok=True)
    scp_path, ark_path = (file_path.with_suffix(suffix) for suffix in _SUFFIXES)
    with ExitStack() as stack:
        archive = stack.enter_context(open_atomically(ark_path))
        tables = {
            scp_path: {
                key: f"{ark_path}:{write_vector(archive, key, vector)}"
                for key, vector in zip(keys, embeddings, strict=True)
            }
        }
        archive.flush()  # so that a full disk raises before any file is replaced
        if speakers:
            labels_path = file_path.with_name("utt2spk")  # other files in the directory share it
            labels = read_kaldi_table(labels_path, parse_speaker, "utf-8") if labels_path.is_file() else {}
            tables[labels_path] = labels | dict(zip(keys, speakers, strict=True))
        for table_path, values in tables.items():
            table = stack.enter_context(open_atomically(table_path, private=False))
            table.writelines(f"{key} {value}\n".encode() for key, value in values.items())
            table.flush()
