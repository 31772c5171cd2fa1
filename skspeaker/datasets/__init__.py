"""Dataset loaders, downloads of public corpora, trial lists and synthetic speakers."""

from skspeaker.datasets._corpus import load_corpus
from skspeaker.datasets._directory import find_audio_files, load_folder
from skspeaker.datasets._fetch import fetch_arabic_commands, fetch_fsdd, fetch_librispeech, get_data_home
from skspeaker.datasets._kaldi import load_kaldi
from skspeaker.datasets._kaldi_embeddings import load_kaldi_embeddings, save_kaldi_embeddings
from skspeaker.datasets._manifest import load_manifest
from skspeaker.datasets._reference_speech import REFERENCE_SPEECH_LIST, fetch_reference_speech
from skspeaker.datasets._rttm import load_rttm
from skspeaker.datasets._score_files import (
    check_kaldi_names,
    format_score_lines,
    iter_named_scores,
    load_scores,
    save_scores,
)
from skspeaker.datasets._synthetic import make_speakers
from skspeaker.datasets._trial_quality import compute_quality_measures
from skspeaker.datasets._trial_recordings import iter_trial_files
from skspeaker.datasets._trial_scores import score_trial_list
from skspeaker.datasets._trials import Trials, load_trials

__all__ = [
    "REFERENCE_SPEECH_LIST",
    "Trials",
    "check_kaldi_names",
    "compute_quality_measures",
    "fetch_arabic_commands",
    "fetch_fsdd",
    "fetch_librispeech",
    "fetch_reference_speech",
    "find_audio_files",
    "format_score_lines",
    "get_data_home",
    "iter_named_scores",
    "iter_trial_files",
    "load_corpus",
    "load_folder",
    "load_kaldi",
    "load_kaldi_embeddings",
    "load_manifest",
    "load_rttm",
    "load_scores",
    "load_trials",
    "make_speakers",
    "save_kaldi_embeddings",
    "save_scores",
    "score_trial_list",
]
