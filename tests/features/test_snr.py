import numpy as np
import pytest

from skspeaker.features import estimate_snr_db


@pytest.mark.parametrize("snr_db", [0, 10, 30])
@pytest.mark.parametrize("gain", [1e-3, 100])
def test_estimate_snr_db_recovers_known_ratio_without_pauses(snr_db, gain):
    times = np.arange(32000) / 16000
    unit_power_sweep = np.sqrt(2) * np.sin(2 * np.pi * (200 * times + 1800 * times**2))
    samples = gain * (unit_power_sweep + 10 ** (-snr_db / 20) * np.random.default_rng(0).normal(size=32000))
    assert estimate_snr_db(samples, samples) == pytest.approx(snr_db, abs=1)
