"""Kaldi data directories."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from skspeaker._typing import FilePath
from skspeaker.audio import Recording
from skspeaker.datasets._kaldi_commands import parse_command
from skspeaker.datasets._kaldi_tables import parse_speaker, read_kaldi_table
from skspeaker.datasets._text import find_file


def load_kaldi(
    path: FilePath,
    *,
    root: FilePath = ".",
    return_names: bool = False,
    encoding: str = "utf-8-sig",
) -> tuple:
    """Load a Kaldi data directory from its ``wav.scp``, ``utt2spk`` and, if it has one, ``segments``.

    An entry of ``wav.scp`` is a file, or a ``sph2pipe``, ``flac``, ``sox`` or ``ffmpeg`` command that
    only converts one file, or one channel of it, to WAV. Commands are parsed and never run: the file is
    decoded directly, with the channel selection of `load_audio` even if the command would downmix. Any
    other command, including one that resamples below 16 kHz, raises a ValueError.

    Parameters
    ----------
    path : path
        The data directory.
    root : path, default="."
        The base of relative paths in ``wav.scp``. As in Kaldi, the default is the working directory.
    return_names : bool, default=False
        Whether to return ``names`` too.
    encoding : str, default="utf-8-sig"
        The default reads UTF-8, with or without a byte-order mark.

    Returns
    -------
    X : list of Path, or of Recording where there is a segment or a channel
        The utterances, in the order of ``utt2spk``.
    y : ndarray of str, shape (n_utterances,)
        The speaker labels.
    names : list of str
        The utterance IDs. ``dict(zip(names, X))`` can be passed to :func:`score_trial_list`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     Path(directory, "hello.wav").touch()
    ...     _ = Path(directory, "wav.scp").write_text("ana-1 hello.wav")
    ...     _ = Path(directory, "utt2spk").write_text("ana-1 ana")
    ...     X, y = load_kaldi(directory, root=directory)
    >>> X[0].name, y.tolist()
    ('hello.wav', ['ana'])
    """
    directory, audio_directory = Path(path).expanduser(), Path(root).expanduser().absolute()
    utterance_table = directory / "wav.scp"
    files = read_kaldi_table(utterance_table, lambda text: _parse_wav_entry(text, audio_directory), encoding)
    utterances: Mapping[str, Path | Recording] = files
    if (directory / "segments").exists():
        utterance_table = directory / "segments"
        utterances = read_kaldi_table(utterance_table, lambda text: _parse_segment(text, files), encoding)
    speakers = read_kaldi_table(directory / "utt2spk", parse_speaker, encoding)
    if unmatched := speakers.keys() ^ utterances.keys():
        name = min(unmatched)
        incomplete_table = utterance_table if name in speakers else directory / "utt2spk"
        raise ValueError(f"{incomplete_table} has no line for the utterance {name!r}.")
    X, y = [utterances[name] for name in speakers], np.array(list(speakers.values()))
    return (X, y, list(speakers)) if return_names else (X, y)


def _parse_wav_entry(text: str, directory: Path) -> Path | Recording:
    name, channel = parse_command(text[:-1]) if text.endswith("|") else (text.strip('"'), None)
    if not (file := find_file(name, directory)):
        raise ValueError(f"there is no file {name}. Relative paths are resolved against root={directory}")
    return file if channel is None else Recording(file, channel=channel)


def _parse_segment(text: str, files: Mapping[str, Path | Recording]) -> Recording:
    fields = text.split()
    if len(fields) not in (3, 4):
        raise ValueError(f"expected a recording, a start, an end and an optional channel, got {text!r:.80}")
    name, start, stop, *channel_fields = fields
    if name not in files:
        raise ValueError(f"wav.scp has no recording {name!r}")
    source, channel = files[name], int(channel_fields[0]) if channel_fields else None
    if isinstance(source, Recording) and channel:
        raise ValueError(f"wav.scp selects one channel of {name!r}; expected channel 0, got {channel}")
    return replace(
        source if isinstance(source, Recording) else Recording(source, channel=channel),
        start=float(start),
        stop=None if float(stop) == -1 else float(stop),  # -1 means the end of the file
    )
