"""Decoding of edge-case files from recorders, streaming services and audio editors."""

import io
import wave

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from skspeaker import Recording, UnusableRecording, check_recordings, load_audio
from skspeaker.datasets import make_speakers
from tests.audio_support import (
    OTHER_SIGNAL,
    SAMPLE_RATE,
    SIGNAL,
    compute_peak_correlation,
    encode_video,
    encode_with_av,
    encode_with_soundfile,
    make_white_noise,
)

NOISY_SIGNAL = SIGNAL + make_white_noise(0.01)


def get_packet_offsets(data):
    with av.open(io.BytesIO(data)) as container:
        return [packet.pos for packet in container.demux() if packet.size]


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_load_audio_big_endian_wav_matches_soundfile(subtype):
    data = encode_with_soundfile(np.c_[0 * SIGNAL, SIGNAL], subtype=subtype, endian="BIG")
    assert data.startswith(b"RIFX")
    expected = soundfile.read(io.BytesIO(data))[0][:, 1]
    assert_allclose(load_audio(data), expected, atol=1e-7)
    assert_allclose(load_audio(Recording(data, channel=1, start=1.25)), expected[20000:], atol=1e-7)
    with pytest.raises(UnusableRecording, match="truncated"):
        load_audio(data[: len(data) // 2])


@pytest.mark.parametrize("subtype", ["ULAW", "IMA_ADPCM"])
def test_load_audio_rejects_compressed_big_endian_wav(subtype):
    with pytest.raises(UnusableRecording, match="big-endian"):
        load_audio(encode_with_soundfile(SIGNAL, subtype=subtype, endian="BIG"))


def replace_wav_length(data, length):
    return data[:4] + length.to_bytes(4, "little") + data[8:40] + length.to_bytes(4, "little") + data[44:]


WAV = encode_with_soundfile(SIGNAL)
WAV_PARTS = {
    "two": [WAV, encode_with_soundfile(OTHER_SIGNAL)],
    "extensible": [encode_with_soundfile(SIGNAL, format="WAVEX")] * 2,
    "stereo floats": [encode_with_soundfile(np.c_[0 * SIGNAL, SIGNAL], subtype="FLOAT")] * 2,
    "mu-law": [encode_with_soundfile(SIGNAL, subtype="ULAW")] * 2,
    "many small": list(map(encode_with_soundfile, np.split(SIGNAL, 100))),
    "short last": [WAV, encode_with_soundfile(SIGNAL[:100])],
    "odd length": [encode_with_soundfile(SIGNAL[:-1], subtype="PCM_24")] * 2,
    "tagged": [WAV + b"LIST\4\0\0\0INFO"] * 2,
    "length 0": [replace_wav_length(WAV, 0)] * 2,
    "length unknown": [replace_wav_length(WAV, 0xFFFFFFFF)] * 2,
    "length of the whole file": [WAV[:4] + len(WAV).to_bytes(4, "little") + WAV[8:]] * 2,
}


@pytest.mark.parametrize("case", WAV_PARTS)
def test_load_audio_merges_concatenated_wav(case):
    concatenated = b"".join(WAV_PARTS[case])
    expected = np.concatenate([load_audio(part) for part in WAV_PARTS[case]])
    assert_array_equal(load_audio(concatenated), expected)
    assert_array_equal(load_audio(Recording(concatenated, start=1.5, stop=3)), expected[24000:48000])


def test_load_audio_ignores_empty_wav_parts():
    empty = encode_with_soundfile(SIGNAL[:0])
    assert_array_equal(load_audio(empty + WAV + empty), load_audio(WAV))


UNMERGEABLE_WAVS = {
    "differ in sample rate": WAV + encode_with_soundfile(SIGNAL, 8000),
    "middle of a sample": WAV[:-1] + WAV,
    "truncated": WAV + WAV[:20000],
    "corrupt header": WAV + WAV[:30],
    "bytes follow the declared data size": encode_with_soundfile(SIGNAL[:8000]) + WAV[44:] + WAV,
}


@pytest.mark.parametrize("cause", UNMERGEABLE_WAVS)
def test_load_audio_rejects_unmergeable_wav_parts(cause):
    with pytest.raises(UnusableRecording, match=cause):
        load_audio(UNMERGEABLE_WAVS[cause])


CONCATENATED_FILES = {
    **{
        format: encode_with_soundfile(SIGNAL, format=format) * 2
        for format in ["RF64", "W64", "AIFF", "CAF", "VOC"]
    },
    "RIFX": encode_with_soundfile(SIGNAL, endian="BIG") * 2,
    "TTA": encode_with_av("tta", "tta", rate=8000) * 2,
    "FLV": encode_with_av("flv", "aac", rate=8000) * 2,
    "WMA": encode_with_av("asf", "wmav2", rate=8000, bit_rate=32000) * 2,
    "M4A": encode_with_av("ipod", "aac", rate=8000) * 2,
}


@pytest.mark.parametrize("case", CONCATENATED_FILES)
def test_load_audio_rejects_other_concatenated_formats(case):
    with pytest.raises(UnusableRecording, match=r"several concatenated files.*np\.concatenate"):
        load_audio(CONCATENATED_FILES[case])


def test_load_audio_rejects_wav_with_undeclared_samples():
    with pytest.raises(UnusableRecording, match="48,000 bytes follow the declared data size"):
        load_audio(encode_with_soundfile(SIGNAL[:8000]) + encode_with_soundfile(SIGNAL[8000:])[44:])


def test_load_audio_does_not_parse_trailing_8_bit_samples_as_chunk():
    trailing_samples = encode_with_soundfile(SIGNAL, subtype="PCM_U8")[44:]
    with pytest.raises(UnusableRecording, match="bytes follow the declared data size"):
        load_audio(encode_with_soundfile(SIGNAL[:4000], subtype="PCM_U8") + b"pqrs" + trailing_samples)


CHUNK_BODY = (20000).to_bytes(4, "little") + b"\xee" * 20000
TRAILING_DATA = {
    "padding": bytes(20000),
    "erased flash": b"\xff" * 20000,
    "chunk": b"LIST" + CHUNK_BODY,
    "chunk with punctuation": b"(c) " + CHUNK_BODY,
    "chunk after a pad byte": b"\x80LIST" + CHUNK_BODY,
    "ID3 tag": b"ID3\3" + b"\xee" * 20000,
    "APE tag": b"APETAGEX" + b"\xee" * 20000,
}


@pytest.mark.parametrize("tail", TRAILING_DATA)
def test_load_audio_ignores_trailing_wav_padding_and_metadata(tail):
    assert_array_equal(load_audio(WAV + TRAILING_DATA[tail]), load_audio(WAV))


@pytest.mark.parametrize("codec", ["libmp3lame", "adpcm_ms", "adpcm_ima_wav"])
def test_load_audio_accepts_compressed_wav(codec):
    assert compute_peak_correlation(load_audio(encode_with_av("wav", codec, rate=8000))) > 0.95


MP3 = encode_with_av("mp3", "libmp3lame", bit_rate=128000)  # it starts with a small tag


def make_id3_with_picture(seed):
    size = 30000
    return (
        b"ID3\3\0\0"
        + bytes([0, size >> 14, size >> 7 & 127, size & 127])
        + np.random.default_rng(seed).bytes(size)
    )


ID3_TAGS = {
    "one": make_id3_with_picture(0),
    "two": make_id3_with_picture(0) + make_id3_with_picture(1),
    "with a footer": b"ID3\4\0\x10\0\0\0\4" + bytes(4) + b"3DI\4\0\x10\0\0\0\4",
}


@pytest.mark.parametrize("endian", ["LITTLE", "BIG"])
@pytest.mark.parametrize("tag", ID3_TAGS)
def test_load_audio_reads_wav_behind_id3_tag_and_detects_truncation(tag, endian):
    data = ID3_TAGS[tag] + encode_with_soundfile(SIGNAL, endian=endian)
    assert_array_equal(load_audio(data), load_audio(WAV))
    assert_array_equal(load_audio(Recording(data, start=1)), load_audio(WAV)[SAMPLE_RATE:])
    for n_missing_bytes in 2000, 30000:
        with pytest.raises(UnusableRecording, match="truncated"):
            load_audio(data[:-n_missing_bytes])


def test_load_audio_merges_concatenated_wav_behind_id3_tags():
    assert_array_equal(load_audio((ID3_TAGS["one"] + WAV) * 2), np.tile(load_audio(WAV), 2))


@pytest.mark.parametrize("after", [b"", b"TAG" + b"x" * 125], ids=["", "ID3v1"])
@pytest.mark.parametrize("before", [b"", *map(make_id3_with_picture, range(4))], ids=range(5))
def test_load_audio_decodes_all_concatenated_mp3_files(before, after):
    samples = load_audio((before + MP3 + after) * 3)
    # The later files retain their encoder padding.
    assert len(samples) / SAMPLE_RATE == pytest.approx(6.1, abs=0.1)
    assert min(map(compute_peak_correlation, np.array_split(samples, 3))) > 0.97


def test_load_audio_ignores_trailing_mp3_cover_art():
    assert_array_equal(load_audio(MP3 + make_id3_with_picture(0), 48000)[:96000], load_audio(MP3, 48000))


OPUS = encode_with_av("ogg", "libopus")


def remux_ogg_with_offsets(shift, pre_skip=None, page_seconds=0.2):
    """Remux `OPUS`, adding ``shift(t)`` seconds to the timestamp of the packet at time t."""
    file = io.BytesIO()
    options = {"page_duration": str(round(page_seconds * 1e6))}
    with av.open(io.BytesIO(OPUS)) as source, av.open(file, "w", format="ogg", options=options) as target:
        stream = target.add_stream_from_template(source.streams.audio[0])
        if pre_skip:
            header = stream.codec_context.extradata
            stream.codec_context.extradata = header[:10] + pre_skip.to_bytes(2, "little") + header[12:]
        for packet in source.demux():
            if packet.size:
                packet.pts = packet.dts = packet.pts + round(48000 * shift(packet.pts / 48000))
                packet.stream = stream
                target.mux(packet)
    return file.getvalue()


TIMESTAMP_OFFSETS = {
    "late": lambda t: 5,
    "hours late": lambda t: 9000,
    "gaps": lambda t: 3 * (max(t, 0) // 0.6),
}


@pytest.mark.parametrize("page_seconds", [0.02, 0.2])
@pytest.mark.parametrize("case", TIMESTAMP_OFFSETS)
def test_load_audio_ignores_ogg_timestamps_and_detects_lost_pages(case, page_seconds):
    data = bytearray(remux_ogg_with_offsets(TIMESTAMP_OFFSETS[case], page_seconds=page_seconds))
    assert_allclose(load_audio(data)[:31000], load_audio(OPUS)[:31000], atol=1e-4)
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    with pytest.raises(UnusableRecording, match="corrupt"):
        load_audio(data)


def find_signal_start(samples, reference):
    return (signal.correlate(samples, reference).argmax() - len(reference) + 1) / SAMPLE_RATE


@pytest.mark.parametrize(
    ("format", "codec"),
    [("mp4", "aac"), ("matroska", "libopus"), ("matroska", "flac"), ("mpegts", "mp2"), ("flv", "aac")],
)
def test_load_audio_follows_playback_clock_of_video(format, codec):
    data = encode_video(format, codec, [[(3, SIGNAL), (9, OTHER_SIGNAL)]])
    samples = load_audio(data)
    starts = [find_signal_start(samples, reference) for reference in (SIGNAL, OTHER_SIGNAL)]
    assert starts == pytest.approx([3, 9], abs=0.1)
    assert not samples[6 * SAMPLE_RATE : 8 * SAMPLE_RATE].any()
    segment = load_audio(Recording(data, start=8, stop=10), max_duration=2)
    assert_allclose(segment[:-100], samples[8 * SAMPLE_RATE :][: len(segment) - 100], atol=1e-3)  # resampled


def test_load_audio_counts_timestamp_gap_toward_max_duration():
    data = encode_video("matroska", "flac", [[(0, SIGNAL), (1e6, OTHER_SIGNAL)]])
    with pytest.raises(UnusableRecording, match="exceeds max_duration"):
        load_audio(data, max_duration=10)


def test_load_audio_skips_broadcast_clock_discontinuity():
    samples = load_audio(encode_video("mpegts", "mp2", [[(0, SIGNAL), (5000, OTHER_SIGNAL)]]))
    assert len(samples) / SAMPLE_RATE == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(("format", "codec"), [("mpegts", "mp2"), ("flv", "aac")])
@pytest.mark.parametrize(
    ("audio_starts", "video_seconds", "expected_starts"),
    [
        ((15, 20), [0], [15, 20]),
        ((15, 20), range(23), [15, 20]),
        ((0, 13), range(16), [0, 13]),
        ((0, 60), range(63), [0, 60]),
        ((0, 13), [0, 1, 2, 13, 14, 15], [0, 2]),
    ],
    ids=["late after still image", "late", "gap", "long gap", "discontinuity"],
)
def test_load_audio_skips_long_jump_only_if_video_jumps_too(
    format, codec, audio_starts, video_seconds, expected_starts
):
    segments = list(zip(audio_starts, (SIGNAL, OTHER_SIGNAL), strict=True))
    samples = load_audio(encode_video(format, codec, [segments], video_seconds=video_seconds))
    starts = [find_signal_start(samples, reference) for reference in (SIGNAL, OTHER_SIGNAL)]
    assert starts == pytest.approx(expected_starts, abs=0.1)


def test_load_audio_names_corrupt_track_and_suggests_intact_one():
    intact = encode_video("mp4", "aac", [[(0, SIGNAL)]] * 2)
    for corrupt_track, intact_track in (0, 1), (1, 0):
        data = bytearray(intact)
        with av.open(io.BytesIO(intact)) as container:
            packet = list(container.demux(audio=corrupt_track))[10]
        data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
        message = rf"in track {corrupt_track}, .*corrupt.* Recording\(source, track={intact_track}\)"
        with pytest.raises(UnusableRecording, match=message):
            load_audio(data)
        assert compute_peak_correlation(load_audio(Recording(data, track=intact_track))) > 0.97


def test_load_audio_ignores_faint_buzz_channel_but_not_quiet_speaker():
    time = np.arange(len(SIGNAL)) / SAMPLE_RATE
    buzz = sum(np.sin(2 * np.pi * 150 * k * time) / k for k in range(1, 25)) * (time > 1.2)
    samples = np.stack([SIGNAL, 1e-4 * buzz + make_white_noise(1e-6)])
    assert_array_equal(load_audio((samples, SAMPLE_RATE)), SIGNAL)
    with pytest.raises(UnusableRecording, match="channels 0 and 1"):
        load_audio((np.stack([SIGNAL, 10 ** (-45 / 20) * OTHER_SIGNAL]), SAMPLE_RATE))


def test_load_audio_requires_track_for_two_speakers():
    data = encode_video("mp4", "aac", [[(0, SIGNAL)], [(3, OTHER_SIGNAL)]])
    with pytest.raises(UnusableRecording, match=r"tracks 0 and 1 .* Recording\(source, track=0\)") as error:
        load_audio(data)
    assert error.value.code == "several_voices"
    for options in {"track": 0}, {"channel": 0}:
        assert compute_peak_correlation(load_audio(Recording(data, **options))) > 0.97
    for options in {"track": 1}, {"start": 2.5}:  # track 0 has ended by then
        assert compute_peak_correlation(load_audio(Recording(data, **options)), OTHER_SIGNAL) > 0.97
    for source in data, (SIGNAL, SAMPLE_RATE):
        with pytest.raises(UnusableRecording, match="track=2 is out of range"):
            load_audio(Recording(source, track=2))


@pytest.mark.parametrize("first_track", [0 * SIGNAL, 0.3 * SIGNAL, make_white_noise(0.2)], ids=range(3))
def test_load_audio_selects_track_for_single_speaker(first_track):
    data = encode_video("matroska", "flac", [[(0, first_track)], [(0, SIGNAL)]])
    assert_allclose(load_audio(data), SIGNAL, atol=1e-4)


def test_load_audio_ignores_track_without_decoder():
    data = encode_video("matroska", "flac", [[(0, OTHER_SIGNAL)], [(0, SIGNAL)]])
    assert_allclose(load_audio(data.replace(b"A_FLAC", b"A_NONE", 1)), SIGNAL, atol=1e-4)


def test_load_audio_applies_long_opus_pre_skip():
    samples = load_audio(remux_ogg_with_offsets(lambda t: 0, pre_skip=24000))
    assert len(samples) / SAMPLE_RATE == pytest.approx(1.5, abs=0.03)
    assert compute_peak_correlation(samples, SIGNAL[8000:]) > 0.97


@pytest.fixture(scope="module")
def flac():
    """FLAC bytes, the offset of each frame, and the samples of each frame."""
    data = encode_with_soundfile(np.tile(NOISY_SIGNAL, 2), format="FLAC")
    samples = soundfile.read(io.BytesIO(data), dtype="float32")[0]
    return data, get_packet_offsets(data), np.split(samples, range(4096, len(samples), 4096))


@pytest.mark.parametrize(("first", "last"), [(0, 5), (3, 8), (9, 14)])
def test_load_audio_accepts_flac_trimmed_at_frame_boundaries(flac, first, last):
    data, starts, frames = flac
    trimmed, expected = (
        data[: starts[0]] + data[starts[first] : starts[last]],
        np.concatenate(frames[first:last]),
    )
    assert_array_equal(load_audio(trimmed, max_duration=2), expected)
    assert_array_equal(load_audio(Recording(trimmed, start=0.5)), expected[8000:])
    with pytest.raises(UnusableRecording, match="ends before start=3"):
        load_audio(Recording(trimmed, start=3))


def test_load_audio_seeks_to_any_flac_block():
    ((samples, _),), _ = make_speakers(1, 1, duration=2)
    data = encode_with_soundfile(samples, format="FLAC")
    all_samples = load_audio(data)
    for start in range(1600, len(all_samples), 1600):
        assert_array_equal(load_audio(Recording(data, start=start / SAMPLE_RATE)), all_samples[start:])


def test_load_audio_rejects_flac_with_partial_or_missing_frames(flac):
    data, starts, _ = flac
    truncated_files = [data[: starts[5] + offset] for offset in [-1, 8, 20, 500]]
    for corrupt in [*truncated_files, data[: starts[3]] + data[starts[7] :]]:
        with pytest.raises(UnusableRecording, match="truncated or corrupt"):
            load_audio(corrupt)


@pytest.mark.parametrize(
    ("magic", "speech_type", "n_bytes", "noise_type", "rate"),
    [(b"#!AMR\n", 7, 31, 8, 8000), (b"#!AMR-WB\n", 2, 32, 9, 16000)],
    ids=["narrow", "wide"],
)
def test_load_audio_preserves_duration_of_amr_dtx_frames(magic, speech_type, n_bytes, noise_type, rate):
    def pack_frame(frame_type, payload=b""):
        return bytes([frame_type << 3 | 4]) + payload  # RFC 4867, section 5.3

    rng = np.random.default_rng(0)
    speech = b"".join(pack_frame(speech_type, rng.bytes(n_bytes)) for _ in range(25))
    pause = pack_frame(noise_type, bytes(5)) + pack_frame(15) * 24
    samples = load_audio(magic + pause + speech + pause + speech, rate)
    assert len(samples) == 2 * rate
    levels = samples.reshape(8, -1).std(axis=1)[1::2]  # of the second half of each part
    assert levels[[0, 2]].max() < 0.2 * levels[[1, 3]].min()


@pytest.mark.parametrize("coding", ["ulaw,embedded-shorten-v2.00", "ulaw", "pcm"])
def test_load_audio_rejects_shorten_compressed_sphere(coding):
    fields = ["channel_count -i 1", "sample_rate -i 8000", "sample_count -i 8000", "sample_n_bytes -i 1"]
    lines = ["NIST_1A", "   1024", *fields, f"sample_coding -s{len(coding)} {coding}", "end_head", ""]
    data = "\n".join(lines).encode().ljust(1024) + b"ajkg\2" + np.random.default_rng(0).bytes(7000)
    with pytest.raises(UnusableRecording, match=r"shorten.*sph2pipe"):
        load_audio(data)


def test_load_audio_decodes_field_cases(speech_directory):
    directory = speech_directory.parent / "field_cases"
    if not directory.is_dir():
        pytest.skip("the field_cases directory is missing")
    assert_array_equal(load_audio(directory / "big_endian.wav"), load_audio(directory / "little_endian.wav"))
    assert len(load_audio(directory / "late_start.opus")) / SAMPLE_RATE == pytest.approx(1, abs=0.02)
    assert len(load_audio(directory / "cut.flac")) / SAMPLE_RATE == pytest.approx(0.5, abs=0.02)
    concatenated = (directory / "joined_chunks.wav").read_bytes()
    chunks = [load_audio(b"RIFF" + chunk) for chunk in concatenated.split(b"RIFF")[1:]]
    assert len(chunks) > 1
    assert_array_equal(load_audio(concatenated), np.concatenate(chunks))
    hum, noise = check_recordings([directory / "hum.aac", directory / "noise_with_fade_in.wav"])
    assert "no speech" in hum.reason
    assert "no speech" in noise.reason


@pytest.mark.parametrize("seconds", [0.01, 4.1, 4.2, 40])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_load_audio_pcm_is_exact_across_packet_batches(seconds, subtype):
    data = encode_with_soundfile(np.resize(SIGNAL, round(seconds * SAMPLE_RATE)), subtype=subtype)
    expected, _ = soundfile.read(io.BytesIO(data), dtype="float32")
    assert_array_equal(load_audio(data), expected)
    start = len(expected) // 3
    assert_array_equal(load_audio(Recording(data, start=start / SAMPLE_RATE)), expected[start:])


def test_load_audio_detects_compressed_audio_under_pcm_header():
    file = io.BytesIO()
    with wave.open(file, "wb") as wrapper:
        wrapper.setparams((1, 2, 48000, 0, "NONE", ""))
        wrapper.writeframes(encode_with_av("adts", "aac"))
    assert compute_peak_correlation(load_audio(file.getvalue())) > 0.9
