import http.server
import io
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.model_selection import train_test_split

from skspeaker.audio import (
    Recording,
    UnusableRecording,
    _decode,
    _load,
    annotate_recording_error,
    as_recordings,
    get_recording_name,
    is_raw_array,
    is_single_recording,
    load_audio,
    load_waveforms,
)
from tests.audio_support import (
    OTHER_SIGNAL,
    SAMPLE_RATE,
    SIGNAL,
    compute_peak_correlation,
    encode_with_av,
    encode_with_soundfile,
    make_voiced_signal,
    make_white_noise,
)


class NonSeekableStream(io.RawIOBase):
    def __init__(self, data):
        self.read = io.BytesIO(data).read


@pytest.mark.parametrize(
    ("format", "subtype"),
    [
        *[
            ("WAV", subtype)
            for subtype in ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"]
        ],
        *[(format, "PCM_16") for format in ["AIFF", "AU", "CAF", "FLAC", "NIST", "RF64", "W64", "WAVEX"]],
        ("FLAC", "PCM_24"),
    ],
)
def test_load_audio_lossless_formats_match_soundfile(format, subtype):
    data = encode_with_soundfile(SIGNAL, format=format, subtype=subtype)
    samples = load_audio(data)
    assert samples.dtype == np.float32
    assert samples.flags.writeable
    assert_allclose(samples, soundfile.read(io.BytesIO(data))[0], atol=1e-7)


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        # At its default bit rate, the encoder in PyAV 19.2 fails to finish this file.
        ("mp3", "libmp3lame", {"rate": 44100, "layout": "stereo", "bit_rate": 64000}),
        ("mp3", "libmp3lame", {"rate": 8000}),
        ("ipod", "aac", {"rate": 8000}),
        ("ipod", "alac", {}),
        ("adts", "aac", {}),
        ("webm", "libopus", {}),
        ("ogg", "libopus", {"layout": "stereo"}),
        ("ac3", "ac3", {"layout": "5.1"}),
        ("mp4", "aac", {"rate": 16000, "layout": "7.1"}),
        ("mp4", "aac", {"video": True}),
        ("matroska", "flac", {"video": True}),
        ("mpegts", "mp2", {"video": True}),
    ],
)
def test_load_audio_decodes_compressed_audio_and_video(format, codec, options):
    samples = load_audio(encode_with_av(format, codec, **options))
    assert len(samples) / SAMPLE_RATE == pytest.approx(2, abs=0.3)
    assert compute_peak_correlation(samples) > 0.97


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 96000])
def test_load_audio_resamples_any_rate(rate):
    samples = make_voiced_signal(rate=rate)
    assert_allclose(load_audio((samples, rate)), SIGNAL, atol=1e-3)
    assert_allclose(load_audio(encode_with_soundfile(samples, rate)), SIGNAL, atol=1e-3)
    assert_allclose(load_audio((SIGNAL, SAMPLE_RATE), rate), samples, atol=1e-3)


@pytest.mark.parametrize("name", ["목소리 é.wav", "wrong.mp3", "wrong.gsm", "list.m3u8", "none", "%03d.png"])
def test_load_audio_ignores_file_name_when_detecting_format(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(encode_with_soundfile(SIGNAL, subtype="FLOAT"))
    with path.open("rb") as file:
        for source in [path, str(path), file]:
            assert_array_equal(load_audio(source), SIGNAL)
    path.write_text("<html>Not found</html>" * 100)
    with pytest.raises(UnusableRecording, match="cannot be decoded") as error:
        load_audio(path)
    assert error.value.name == str(path)


def test_load_audio_reads_whole_file_object_and_restores_position():
    file = io.BytesIO(encode_with_soundfile(SIGNAL, subtype="FLOAT"))
    file.seek(100)
    with ThreadPoolExecutor(2) as threads:
        for samples in threads.map(load_audio, [file] * 20):
            assert_array_equal(samples, SIGNAL)
    assert file.tell() == 100


def test_load_audio_rereads_non_seekable_stream():
    data = encode_with_av("ipod", "aac")  # its index is at the end
    pipe = NonSeekableStream(data)
    assert_array_equal(load_audio(pipe), load_audio(data))
    assert_array_equal(load_audio(pipe), load_audio(data))


def test_load_audio_rejects_unbounded_stream():
    pipe = NonSeekableStream(b"")
    pipe.read = bytes
    with pytest.raises(UnusableRecording, match="stream exceeds"):
        load_audio(pipe, max_duration=1)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">i2", "u2", ">u2", "i4", "u4", "i8", "u8"])
def test_load_audio_scales_and_centers_integers(dtype):
    limits = np.iinfo(dtype)
    half_range = (limits.max - limits.min + 1) / 2
    integers = np.round(SIGNAL.astype(float) * half_range + limits.min + half_range).astype(dtype)
    assert_allclose(load_audio(integers), SIGNAL, atol=1 / half_range + 1e-7)


@pytest.mark.parametrize("gain", [1e-300, 1e-30, 1e-5, 32768, 1e30, 1e300])
@pytest.mark.parametrize("stereo", [False, True])
def test_load_audio_rescales_extreme_gain(gain, stereo):
    scaled = make_voiced_signal(rate=8000).astype(float) * gain
    samples = load_audio((np.c_[0 * scaled, scaled] if stereo else scaled, 8000))
    assert_allclose(samples / np.linalg.norm(samples), SIGNAL / np.linalg.norm(SIGNAL), atol=1e-4)


def test_load_audio_does_not_copy_conforming_samples_or_modify_input():
    for source in [SIGNAL, (SIGNAL, SAMPLE_RATE), [SIGNAL, float(SAMPLE_RATE)], SIGNAL[:, np.newaxis]]:
        assert np.shares_memory(load_audio(source), SIGNAL)
    stereo = np.c_[SIGNAL, SIGNAL] * 1e30
    stereo.flags.writeable = False
    assert compute_peak_correlation(load_audio((stereo, SAMPLE_RATE))) > 0.999


def add_reverberation(samples, seed):
    t = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    response = np.random.default_rng(seed).standard_normal(len(t)) * 10 ** (-6 * t) / 20
    response[0] = 1
    return signal.fftconvolve(samples, response)[: len(samples)] / 4


SINGLE_SPEAKER_CHANNELS = {
    "same": [SIGNAL, SIGNAL],
    "silent": [0 * SIGNAL, SIGNAL],
    "opposite": [SIGNAL, -SIGNAL],
    "delayed": [0.3 * np.roll(SIGNAL, 40), SIGNAL],
    "much delayed": [0.3 * np.roll(SIGNAL, 1600), SIGNAL],
    "noisy": [0.5 * SIGNAL + make_white_noise(0.02), SIGNAL + make_white_noise(0.003, seed=1)],
    "louder hiss": [make_white_noise(0.3), SIGNAL],
    "much louder hiss": [make_white_noise(30), SIGNAL],
    "faint crosstalk": [0.003 * SIGNAL + make_white_noise(3e-5), SIGNAL],
    "faint noise bursts": [make_white_noise(1e-3) * (np.arange(len(SIGNAL)) % 8000 < 3000), SIGNAL],
    "offset": [0 * SIGNAL + 0.9, SIGNAL],
    "reverberant": [0.5 * add_reverberation(SIGNAL, 0), SIGNAL],
    "5.1": [
        0.3 * SIGNAL,
        0.3 * SIGNAL,
        SIGNAL,
        0.9 * np.sin(np.arange(len(SIGNAL)) / 50),
        make_white_noise(0.01),
        0 * SIGNAL,
    ],
}


@pytest.mark.parametrize("case", SINGLE_SPEAKER_CHANNELS)
def test_load_audio_selects_channel_for_single_speaker(case):
    channels = np.array(SINGLE_SPEAKER_CHANNELS[case])
    for source in [
        (channels, SAMPLE_RATE),
        (channels.T, SAMPLE_RATE),
        encode_with_soundfile(channels.T, subtype="FLOAT"),
    ]:
        assert compute_peak_correlation(load_audio(source)) > 0.99


@pytest.mark.parametrize(
    ("offset", "crosstalk", "gain"),
    [(2, 0, 1), (2, 0.15, 1), (2, 0, 0.1), (0, 0, 1), (2, 0, 0.01), (2, 0.15, 0.001), (0, 0, 0.01)],
)
def test_load_audio_requires_channel_for_two_speakers(offset, crosstalk, gain):
    left, right = np.pad(SIGNAL, (0, offset * SAMPLE_RATE)), np.pad(OTHER_SIGNAL, (offset * SAMPLE_RATE, 0))
    call = np.c_[left + crosstalk * right, gain * (right + crosstalk * left)]
    for source in [(call, SAMPLE_RATE), encode_with_soundfile(call, subtype="FLOAT")]:
        with pytest.raises(UnusableRecording, match=r"channels 0 and 1 .* Recording\(source, channel=0\)"):
            load_audio(source)
        assert_array_equal(load_audio(Recording(source, channel=1)), call[:, 1])


def test_load_audio_is_independent_of_block_size(monkeypatch):
    long_signal = np.tile(make_voiced_signal(rate=22050), 6)
    stereo, call = (
        np.c_[0.5 * long_signal, long_signal],
        np.c_[np.r_[long_signal, 0 * long_signal], np.r_[0 * long_signal, long_signal]],
    )
    expected = load_audio((long_signal, 22050))
    monkeypatch.setattr(_decode, "BLOCK_SIZE", 40000)
    monkeypatch.setattr(_load, "BLOCK_SIZE", 40000)
    assert_allclose(load_audio(encode_with_soundfile(stereo, 22050, subtype="FLOAT")), expected, atol=1e-6)
    assert_array_equal(load_audio((stereo, 22050)), expected)
    with pytest.raises(UnusableRecording, match="different speakers"):
        load_audio(encode_with_soundfile(call, 22050))


@pytest.mark.parametrize("format", ["WAV", "AIFF", "NIST", "FLAC", "OGG", "MP3", None])
def test_load_audio_segment_is_exact_and_max_duration_applies_to_segment(format):
    source = encode_with_soundfile(SIGNAL, format=format) if format else SIGNAL
    all_samples = load_audio(source)
    for start, stop in [(None, 0.3), (0.7001, 1.1), (1.6, None), (1.6, 99)]:
        segment = load_audio(Recording(source, start=start, stop=stop), max_duration=0.5)
        assert_array_equal(
            segment, all_samples[round((start or 0) * SAMPLE_RATE) : stop and round(stop * SAMPLE_RATE)]
        )
    with pytest.raises(UnusableRecording, match="ends before start=5"):
        load_audio(Recording(source, start=5))
    with pytest.raises(UnusableRecording, match="exceeds max_duration=1 s"):
        load_audio(source, max_duration=1)


def test_load_audio_bounds_memory_for_undeclared_duration():
    data = bytearray(encode_with_soundfile(np.zeros(600 * SAMPLE_RATE, np.int16), format="FLAC"))
    data[22:26] = bytes(4)  # the number of samples, which a pipe leaves at 0
    tracemalloc.start()
    try:
        with pytest.raises(UnusableRecording, match="exceeds max_duration"):
            load_audio(data, max_duration=10)
        assert len(load_audio(Recording(data, start=590), max_duration=10)) == 10 * SAMPLE_RATE
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_load_audio_accepts_placeholder_wav_length(length):
    data = bytearray(encode_with_soundfile(SIGNAL))
    data[4:8] = data[40:44] = length.to_bytes(4, "little")
    assert_allclose(load_audio(data), SIGNAL, atol=1e-4)
    assert_allclose(load_audio(Recording(data, start=1)), SIGNAL[SAMPLE_RATE:], atol=1e-4)


@pytest.mark.parametrize("tag", [b"TAG" + bytes(125), b"LYRICSBEGIN" + b"la" * 2000], ids=["ID3", "lyrics"])
def test_load_audio_ignores_trailing_mp3_tag(tag):
    assert compute_peak_correlation(load_audio(encode_with_soundfile(SIGNAL, format="MP3") + tag)) > 0.97


def test_load_audio_ignores_trailing_byte():
    data = bytearray(encode_with_soundfile(make_voiced_signal(rate=8000), 8000, subtype="GSM610") + b"\0")
    start = data.index(b"data") + 4
    data[start : start + 4] = (len(data) - start - 4).to_bytes(4, "little")
    assert compute_peak_correlation(load_audio(data)) > 0.9


@pytest.mark.parametrize("format", ["WAV", "AIFF", "NIST", "FLAC", "MP3", "ipod", "webm"])
def test_load_audio_rejects_truncated_file(format):
    codec = {"ipod": "aac", "webm": "libopus"}.get(format)
    data = encode_with_av(format, codec) if codec else encode_with_soundfile(SIGNAL, format=format)
    with pytest.raises(UnusableRecording, match="corrupt"):
        load_audio(data[: len(data) // 2])


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3"])
def test_load_audio_rejects_file_with_zeroed_range(format):
    data = bytearray(encode_with_soundfile(np.tile(SIGNAL + make_white_noise(0.01), 3), format=format))
    data[len(data) // 2 : len(data) // 2 + 2000] = bytes(2000)
    with pytest.raises(UnusableRecording, match="corrupt"):
        load_audio(data)


def test_load_audio_rejects_mid_stream_sample_rate_change():
    with pytest.raises(UnusableRecording, match="changes mid-stream"):
        load_audio(encode_with_av("adts", "aac") + encode_with_av("adts", "aac", rate=8000))


def test_load_audio_opens_no_external_resource(tmp_path, monkeypatch):
    encoded_audio, requests = encode_with_av("mpegts", "mp2"), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(encoded_audio)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "sound.ts").write_bytes(encoded_audio)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/sound.ts"
        sources = [url, "file:sound.ts", "concat:sound.ts|sound.ts"]
        for index, target in enumerate([url, "sound.ts"]):
            playlist, concat = tmp_path / f"{index}.m3u8", tmp_path / f"{index}.ffconcat"
            playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n")
            concat.write_text(f"ffconcat version 1.0\nfile '{target}'\n")
            sources += [playlist, concat, playlist.read_bytes(), concat.read_bytes()]
        try:
            for source in sources:
                with pytest.raises(UnusableRecording):
                    load_audio(source)
            assert requests == []
            av.open(str(tmp_path / "0.m3u8"), options={"protocol_whitelist": "file,http,tcp"}).close()
            assert requests, "FFmpeg should follow this playlist when its protocols are allowed"
        finally:
            server.shutdown()


def make_closed_file():
    with io.BytesIO() as file:
        return file


UNUSABLE_SOURCES = [
    ("missing.wav", "cannot be read"),
    (".", "cannot be read"),
    ("a\0.wav", "cannot be read"),
    (b"", "file is empty"),
    (make_closed_file(), "closed"),
    (io.StringIO("text"), "mode 'rb'"),
    (encode_with_soundfile(SIGNAL[:0]), "empty"),
    (encode_with_soundfile(np.r_[SIGNAL, np.nan], subtype="FLOAT"), "not finite"),
    (encode_with_soundfile(SIGNAL, 1), "sample rate"),
    (encode_with_soundfile(np.zeros((10, 65))), "65 channels"),
    (encode_with_av("mp4", None, video=True), "no audio track"),
    (Recording(encode_with_soundfile(SIGNAL), channel=1), "channel=1 is out of range"),
    ([], "empty"),
    ((np.zeros((0, 2)), SAMPLE_RATE), "empty"),
    ((SIGNAL[:1], 96000), "empty"),
    (np.r_[SIGNAL, np.inf], "not finite"),
    ((np.c_[SIGNAL, SIGNAL * np.nan], SAMPLE_RATE), "not finite"),
    ((SIGNAL, 16), "sample rate"),
    ((SIGNAL, np.nan), "sample rate"),
    ((SAMPLE_RATE, SAMPLE_RATE, SIGNAL), r"\(samples, rate\)"),
    ((SIGNAL, None), r"\(samples, rate\)"),
    (np.c_[SIGNAL, SIGNAL], r"\(samples, rate\)"),
    ((np.zeros((100, 100)), SAMPLE_RATE), "100 channels"),
    (SIGNAL.astype(complex), "integers or floats"),
    (None, "got None"),
    (np.nan, "got nan"),
]


@pytest.mark.parametrize(
    ("source", "reason"), UNUSABLE_SOURCES, ids=[reason for _, reason in UNUSABLE_SOURCES]
)
def test_load_audio_raises_unusable_recording(source, reason):
    with pytest.raises(UnusableRecording, match=reason):
        load_audio(source)


@pytest.mark.parametrize("options", [{"sample_rate": 16}, {"sample_rate": None}, {"max_duration": 0}])
def test_load_audio_invalid_parameter_raises_value_error(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        load_audio(SIGNAL, **options)


@pytest.mark.parametrize(
    "options", [{"channel": -1}, {"channel": "left"}, {"track": -1}, {"start": -1}, {"start": 2, "stop": 1}]
)
def test_recording_rejects_invalid_channel_or_segment(options):
    with pytest.raises(ValueError, match="must"):
        Recording("a.wav", **options)


def test_unusable_recording_is_annotated_and_picklable():
    source = Recording("door.wav", channel=0)
    with (
        pytest.raises(UnusableRecording) as caught,
        annotate_recording_error(3, source),
        annotate_recording_error(0, SIGNAL),
    ):
        raise UnusableRecording("it is silent")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.index, error.name, error.reason) == (3, "door.wav", "it is silent")
    assert str(error) == "Recording 3 (door.wav) cannot be used: it is silent"
    assert get_recording_name(b"RIFF") is None


def test_recording_is_one_sample_for_numpy_and_sklearn():
    recordings = [Recording(SIGNAL, start=start) for start in range(4)]
    assert np.array(recordings).shape == (4,)
    assert train_test_split(recordings, test_size=1, shuffle=False)[1][0] is recordings[3]


def test_is_single_recording_distinguishes_collections():
    raw_arrays = [SIGNAL, [0.0, 0.1], pd.Series(SIGNAL), Recording(SIGNAL)]
    sources_with_rate = [
        "a.wav",
        b"RIFF",
        io.BytesIO(),
        (SIGNAL, SAMPLE_RATE),
        (SIGNAL, np.int64(SAMPLE_RATE)),
        Recording((SIGNAL, SAMPLE_RATE)),
    ]
    assert all(map(is_raw_array, raw_arrays))
    assert not any(map(is_raw_array, sources_with_rate))
    for source in raw_arrays + sources_with_rate:
        assert is_single_recording(source)
        assert not is_single_recording([source, source])
        with pytest.raises(ValueError, match="single recording"):
            as_recordings(source)


def test_as_recordings_converts_collections_to_lists():
    paths = ["a.wav", "b.wav"]
    for X in [tuple(paths), np.array(paths), np.array(paths, object), pd.Series(paths, [1, 0]), iter(paths)]:
        assert as_recordings(X) == paths
    assert as_recordings(["a.wav", np.nan])[0] == "a.wav"
    for X in [
        np.array([SIGNAL, OTHER_SIGNAL]),
        np.array([(SIGNAL, SAMPLE_RATE), (OTHER_SIGNAL, SAMPLE_RATE)], object),
    ]:
        assert_array_equal(load_audio(as_recordings(X)[1]), OTHER_SIGNAL)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([], "got none"),
        (np.array([]), "got none"),
        (None, "NoneType"),
        ({"a.wav": "mina"}, "dict"),
        (pd.DataFrame({"path": ["a.wav"]}), "DataFrame"),
        (np.c_[SIGNAL, SIGNAL], "several channels"),
    ],
)
def test_as_recordings_rejects_invalid_collections(X, message):
    with pytest.raises(ValueError, match=message):
        as_recordings(X)


def test_load_audio_decodes_real_audio_variants(speech_directory):
    directory = speech_directory.parent / "audio_variants"
    if not directory.is_dir():
        pytest.skip("the audio_variants directory is missing")
    reference = load_audio(directory / "reference.wav")
    for path in [*(directory / "same").iterdir(), *(directory / "lossy").iterdir()]:
        samples = load_audio(path)
        assert compute_peak_correlation(samples - samples.mean(), reference) > (
            0.999 if path.parent.name == "same" else 0.9
        ), path
    with pytest.raises(UnusableRecording, match="different speakers"):
        load_audio(directory / "refuse" / "two_party_call.wav")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "NIST", "FLAC"])
def test_load_waveforms_large_file_emits_no_warning(format):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 600_000)
    file = io.BytesIO()
    soundfile.write(file, samples, 16000, format=format)
    assert len(file.getvalue()) > 2**20
    [(loaded, _)] = load_waveforms([file], 16000, 60)
    assert_allclose(loaded, samples, atol=1e-4)
