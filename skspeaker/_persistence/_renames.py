"""The migration from format 2 to format 3, which renamed fields and fitted attributes and changed no value.

It also applies to format 1, and to calibrations in JSON: the shipped files keep the keys of format 2.
"""

from collections.abc import Mapping
from typing import Any

from skspeaker._persistence._stable_names import get_stable_name

#: ``{tag or public path: {name in format 2: name in format 3}}``. "tag.field" renames the keys of a dict.
RENAMES: dict[str, dict[str, str]] = {
    "skspeaker.SpeakerVerifier": {"llr_line_": "llr_calibration_", "pair_llr_line_": "pair_llr_calibration_"},
    "skspeaker.CovarianceVerifier": {"_entries_": "_triangle_indices_"},
    "skspeaker.MappedWeightedFusion": {"_template_": "_base_estimator_"},
    "chain": {"fixed_steps_": "stateless_steps_", "learned_steps_": "fitted_steps_"},
    "voice-matcher": {
        "llr_line_": "llr_calibration_",
        "pair_llr_line_": "pair_llr_calibration_",
        "embeddings_": "extractors_",
    },
    "held-out-calibration": {
        "llr_line_": "llr_calibration_",
        "pair_llr_line_": "pair_llr_calibration_",
        "fitted_names_": "fitted_speakers_",
        "usual_": "reference_quality_",
        "clean_scales_": "clean_distributions_",
        "short_scales_": "short_distributions_",
        "degraded_scales_": "degraded_distributions_",
        "cautious_scale_": "conservative_distribution_",
        "newcomer_offset_": "unseen_speaker_offset_",
    },
    "cohort-member": {"owner": "speaker"},
    "cohort-model": {"deviation": "std"},
    "hmm-statistics": {"moves": "transition_counts"},
    "embedding-model": {"n_vectors": "n_embeddings", "total": "embedding_sum"},
    "voice": {
        "vectors": "embeddings",
        "n_pieces": "n_chunks",
        "seconds": "speech_seconds",
        "acoustics": "channel_features",
    },
    "voiceprint": {
        "totals": "embedding_sums",
        "n_takes": "n_utterances",
        "packed_acoustics": "packed_channel_features",
    },
    "peer": {"takes": "utterance_voiceprints"},
    "cohort-view": {"nuisances": "nuisance_axes", "peers": "whitened_embeddings"},
    "cohort": {"peers": "speakers", "views": "whitened"},
    "correction": {"origin": "mean", "by_acoustics": "channel_loadings", "scatter_gain": "variance_gain"},
    "situations": {"alone": "no_cohort", "among_peers": "in_cohort", "newcomer": "out_of_cohort"},
    "fusion-weights": {"standings": "s_norm_scores"},
    "threshold-term": {"least": "floor"},
    "calibration": {
        "piece_seconds": "chunk_seconds",
        "voices_likeness": "speaker_similarity_margin",
        "constants": "threshold_offsets",
        "unit": "impostor_std",
        "peers_reach": "max_cohort_gain",
        "llr_line": "llr_calibration",
        "pair_llr_line": "pair_llr_calibration",
        "correction": "compensation",
    },
    "calibration.terms": {
        "one_take": "is_single_utterance",
        "per_take": "inverse_utterance_count",
        "claim_seconds": "log_test_seconds",
        "likeness": "enrollment_similarity",
        "claim_channel": "test_channel_magnitude",
        "shared_channel": "channel_similarity",
        "channel_change": "channel_distance",
    },
    "joint-calibration": {"even_seconds": "equal_weight_seconds"},
    "score-scale": {"centre": "mean", "spread": "std"},
    "word-model": {"limit": "max_distance"},
}


def rename_fields(tag: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` under their format 3 names. Names that are already current are unchanged."""
    renames = RENAMES.get(tag, {})
    renamed = {renames.get(name, name): value for name, value in fields.items()}
    for name, value in renamed.items():
        if f"{tag}.{name}" in RENAMES:
            renamed[name] = rename_fields(f"{tag}.{name}", value)
    return renamed


def find_renamed_tags(cls: type) -> list[str]:
    """Return the keys of `RENAMES` that apply to `cls`, which may be a user's subclass."""
    return [tag for tag in map(get_stable_name, cls.__mro__) if tag in RENAMES]


def rename_state(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes or fields of an instance of `cls` under their format 3 names."""
    for tag in find_renamed_tags(cls):
        state = rename_fields(tag, state)
    return state
