"""Reproduce Tables 1-4 of Choi, Lee and Seo (2007), "PCA Covariance Model Based on Multiband".

    python examples/benchmarks/accuracy/paper1_multiband.py [DIRECTORY]

Each phrase is a separate experiment. All speakers enroll on clean speech, and each test recording is scored
against every speaker. docs/papers.md compares the results with the published ones.
"""

from itertools import product

import numpy as np
from _corpus import PhraseData, format_percent, load_phrases, make_parser, print_comparisons, print_table
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

from skspeaker import (
    CovarianceVerifier,
    Degrade,
    GMMVerifier,
    MappedWeightedFusion,
    SubbandMFCC,
    SubbandPCA,
    eer_scorer,
    equal_error_rate,
)

FULL_BAND = SubbandMFCC(n_bands=1, n_mfcc=12)
GMM_17, COVARIANCE = GMMVerifier(17, adaptation=None), CovarianceVerifier(shrinkage=0)
VERIFIERS = {
    "GMM 8": GMMVerifier(8, adaptation=None),
    "GMM 17": GMM_17,
    "Covariance": COVARIANCE,
    "Default GMM": GMMVerifier(),
    "Default covariance": CovarianceVerifier(),
}
WEIGHTS = {
    "Equal weights": "equal",
    "Noise weights (eq. 10)": "noise",
    "SNR weights": "snr",
    "Weights searched on enrollment": "search",
}
# The center frequencies of the paper's first two bands, in Hz.
NOISE_CENTERS = {"SB1": (156.25 + 718.75) / 2, "SB2": (593.75 + 1906.25) / 2}


def make_full_band_system(verifier, n_components=None) -> Pipeline:
    pca = SubbandPCA(n_components) if n_components else "passthrough"
    return clone(make_pipeline(FULL_BAND, pca, verifier))


def make_multiband_system(verifier, n_components=None, weights="noise") -> Pipeline:
    pca = SubbandPCA(n_components) if n_components else "passthrough"
    return clone(make_pipeline(SubbandMFCC(), pca, MappedWeightedFusion(verifier, weights)))


def fit_system(system: Pipeline, phrase: PhraseData) -> Pipeline:
    return clone(system).fit(phrase.X_enroll, phrase.y_enroll)


def compute_clean_eers(system: Pipeline, phrases: list[PhraseData]) -> list[float]:
    return [-eer_scorer(fit_system(system, phrase), phrase.X_test, phrase.y_test) for phrase in phrases]


def compute_oracle_eer(verifier, phrase: PhraseData) -> float:
    """Return the EER with band weights optimized on the test set, as in the paper: an oracle bound."""
    bands = [fit_system(make_multiband_system(verifier, weights=one_band), phrase) for one_band in np.eye(4)]
    scores = np.array([band.decision_function(phrase.X_test).ravel() for band in bands])
    is_target = (phrase.y_test[:, None] == bands[0].classes_).ravel()
    grid = np.array([steps for steps in product(range(21), repeat=4) if sum(steps) == 20]) / 20
    return min(equal_error_rate(is_target, weights @ scores) for weights in grid)


def run_table_1(phrases: list[PhraseData]) -> dict:
    eers = {}
    for name, verifier in VERIFIERS.items():
        eers["Full band", name] = compute_clean_eers(make_full_band_system(verifier), phrases)
        for row, weights in WEIGHTS.items():
            eers[row, name] = compute_clean_eers(make_multiband_system(verifier, weights=weights), phrases)
        eers["Weights searched on the test set", name] = [
            compute_oracle_eer(verifier, phrase) for phrase in phrases
        ]
    rows = dict.fromkeys(row for row, _ in eers)
    print_table(
        "Table 1: full band and four bands",
        ["", *VERIFIERS],
        [[row, *(format_percent(eers[row, name]) for name in VERIFIERS)] for row in rows],
    )
    return eers


def run_table_2(phrases: list[PhraseData]) -> dict:
    names, eers, rows = ["Covariance", "Default covariance"], {}, []
    for label, make_system, sizes in [
        ("Full band", make_full_band_system, [24, 20, 16]),
        ("Each band", make_multiband_system, [6, 5, 4]),
    ]:
        for size in sizes:
            for name in names:
                eers[size, name] = compute_clean_eers(make_system(VERIFIERS[name], size), phrases)
            rows.append([f"{label}, {size}", *(format_percent(eers[size, name]) for name in names)])
    print_table("Table 2: PCA", ["Dimensions retained", *names], rows)
    return eers


def run_table_3(phrase: PhraseData) -> None:
    """Count the parameters of one speaker's fitted model."""
    rows = []
    for front_end in [clone(FULL_BAND).set_params(deltas=False, energy=False), FULL_BAND]:
        mixture = fit_system(make_pipeline(front_end, GMM_17), phrase)[-1].mixtures_[0]
        covariance = fit_system(make_pipeline(front_end, COVARIANCE), phrase)[-1].models_[0].covariance
        n_values = mixture.weights.size + mixture.means.size + mixture.variances.size
        rows.append([f"GMM 17, {mixture.means.shape[-1]} dimensions", n_values])
        rows.append([f"Covariance, {covariance.shape[-1]} dimensions", covariance.size])
    bands = fit_system(make_multiband_system(COVARIANCE, 4), phrase)[-1].models_[0]
    rows.append(["Proposed", sum(band.covariance.size for band in bands)])
    print_table("Table 3: parameters per speaker", ["Model", "Parameters"], rows)


def run_table_4(phrases: list[PhraseData]) -> dict:
    systems = {
        "Full-band GMM 17": make_full_band_system(GMM_17),
        "Full-band covariance": make_full_band_system(COVARIANCE),
        "Proposed": make_multiband_system(COVARIANCE, 4),
        "Default covariance, full band": make_full_band_system(CovarianceVerifier()),
        "Default covariance, four bands": make_multiband_system(CovarianceVerifier(), weights="snr"),
    }
    models = {name: [fit_system(system, phrase) for phrase in phrases] for name, system in systems.items()}
    eers, rows = {}, []
    for band, snr in product(NOISE_CENTERS, [5, 10, 15, 20]):
        noise = Degrade("narrowband", centre=NOISE_CENTERS[band], snr=snr)
        tests = [(noise.transform(phrase.X_test), phrase.y_test) for phrase in phrases]
        for name in systems:
            pairs = zip(models[name], tests, strict=True)
            eers[band, snr, name] = [-eer_scorer(model, *test) for model, test in pairs]
        rows.append([f"{band}, {snr} dB", *(format_percent(eers[band, snr, name]) for name in systems)])
    print_table("Table 4: narrowband noise", ["Noise", *systems], rows)
    return eers


def main() -> None:
    phrases = load_phrases(make_parser(__doc__))
    bands, pca = run_table_1(phrases), run_table_2(phrases)
    run_table_3(phrases[0])
    noisy = run_table_4(phrases)

    full, equal, weighted = (
        {name: bands[row, name] for name in VERIFIERS}
        for row in ["Full band", "Equal weights", "Noise weights (eq. 10)"]
    )
    comparisons = {
        "Full band: GMM 17 against GMM 8": (full["GMM 17"], full["GMM 8"]),
        "Full band: GMM 17 against covariance": (full["GMM 17"], full["Covariance"]),
        "GMM 17: full band against four bands": (full["GMM 17"], weighted["GMM 17"]),
        "Covariance: four bands against full band": (weighted["Covariance"], full["Covariance"]),
        "Covariance: eq. 10 against equal weights": (weighted["Covariance"], equal["Covariance"]),
        "Full-band covariance: PCA to 16 against none": (pca[16, "Covariance"], full["Covariance"]),
        "Four-band covariance: PCA to 4 against none": (pca[4, "Covariance"], weighted["Covariance"]),
        "Proposed against full-band GMM 17": (pca[4, "Covariance"], full["GMM 17"]),
    }
    for band, baseline in product(NOISE_CENTERS, ["Full-band GMM 17", "Full-band covariance"]):
        comparisons[f"{band}, 10 dB: Proposed against {baseline}"] = (
            noisy[band, 10, "Proposed"],
            noisy[band, 10, baseline],
        )
    print_comparisons(comparisons)


if __name__ == "__main__":
    main()
