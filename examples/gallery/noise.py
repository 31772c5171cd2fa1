"""
Subband models in narrowband noise
==================================

Every full-band cepstral coefficient depends on all frequencies, so narrowband noise corrupts them all. With
:doc:`one model per subband </covariance>`, it corrupts only one band, which the fusion can down-weight.
"""

# %%
# Four systems, enrolled on clean speech
# --------------------------------------
# All use 40 mel filters, 24 cepstral coefficients and a GMM. The last is a full-band system with data
# augmentation: it also trains on randomly degraded copies.
import matplotlib.pyplot as plt
from _data import load_speech
from sklearn.pipeline import make_pipeline

import skspeaker as sk
from skspeaker.plots import SpectrogramDisplay

X, y = load_speech(n_speakers=24, n_recordings=10, phrase=0)
train, test = next(sk.OpenSetKFold().split(X, y))
X_train, X_test = [X[index] for index in train], [X[index] for index in test]


def make_full_band_system():
    return make_pipeline(sk.SubbandMFCC(n_bands=1, n_mels=40, n_mfcc=24), sk.GMMVerifier())


def make_four_band_system(weights):
    fusion = sk.MappedWeightedFusion(sk.GMMVerifier(), weights)
    return make_pipeline(sk.SubbandMFCC(n_bands=4, n_mels=40, n_mfcc=6), fusion)


systems = {
    "Full band": make_full_band_system(),
    "Four bands, equal weights": make_four_band_system("equal"),
    "Four bands, SNR weights": make_four_band_system("snr"),
    "Full band, augmented": sk.Augmented(make_full_band_system()),
}
for system in systems.values():
    system.fit(X_train, y[train])

# %%
# Band weights
# ------------
# The spectrograms show one recording, clean and with noise of 400 Hz bandwidth. Dashed lines mark the band
# edges. The weights are computed per recording, from the estimated signal-to-noise ratio (SNR) of each band.
snr_weighted = systems["Four bands, SNR weights"]
[noisy] = sk.Degrade("narrowband", centre=2800, snr=0).transform(X_test[:1])

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
SpectrogramDisplay.from_estimator(snr_weighted, X_test[0], name="Clean", ax=left)
SpectrogramDisplay.from_estimator(snr_weighted, noisy, name="Noise at 2800 Hz", ax=right)

# %%
# EER by noise frequency
# ----------------------
# The narrowband noise is at 0 dB SNR. Subbands limit its effect even with equal weights, and SNR weights can
# reduce it further. Pink noise corrupts every band, so data augmentation is more effective against it.
center_frequencies = [400, 1250, 2800, 5500]
conditions = {
    f"{frequency} Hz": sk.Degrade("narrowband", centre=frequency, snr=0) for frequency in center_frequencies
}
conditions["Pink, 10 dB SNR"] = sk.Degrade("pink", snr=10)
test_sets = {"Clean": X_test} | {
    name: degradation.transform(X_test) for name, degradation in conditions.items()
}

figure, ax = plt.subplots(figsize=(10, 3.8), layout="constrained")
for system_index, (name, system) in enumerate(systems.items()):
    eers = [100 * abs(sk.eer_scorer(system, recordings, y[test])) for recordings in test_sets.values()]
    bars = ax.bar([column + 0.2 * (system_index - 1.5) for column in range(len(eers))], eers, 0.2, label=name)
    ax.bar_label(bars, fmt="%.1f", fontsize="small")
ax.set_xticks(range(len(test_sets)), test_sets)
ax.set(xlabel="Noise in the test recordings", ylabel="Equal error rate (%)", ymargin=0.1)
figure.legend(loc="outside upper center", ncols=4, frameon=False)
plt.show()

# %%
# The :doc:`accuracy page </accuracy>` has results on real speech, and :doc:`/papers` reproduces the original
# experiment.
