"""Synthetic signals and audio encoders for the decoding tests."""

import io

import av
import numpy as np
import soundfile
from scipy import signal

SAMPLE_RATE = 16000


def make_voiced_signal(seconds=2.0, rate=SAMPLE_RATE, pitch=120.0, seed=0):
    """Return amplitude-modulated harmonics with vibrato: the same continuous signal at any `rate`."""
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 22)
    t = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * pitch * (t + 0.02 * np.sin(2 * np.pi * 1.3 * t + phases[0]))
    harmonics = sum(np.sin(k * phase + phases[k]) / k for k in range(1, int(2500 / pitch)))
    return (0.2 * harmonics * np.sin(2 * np.pi * t) ** 2).astype(np.float32)


SIGNAL = make_voiced_signal()
OTHER_SIGNAL = make_voiced_signal(pitch=190.0, seed=1)


def make_white_noise(level, seed=0):
    return level * np.random.default_rng(seed).standard_normal(len(SIGNAL))


def encode_with_soundfile(samples, rate=SAMPLE_RATE, format="WAV", subtype=None, endian=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, subtype=subtype, endian=endian)
    return file.getvalue()


def encode_with_av(format, codec, *, rate=48000, layout="mono", video=False, **settings):
    file = io.BytesIO()
    with av.open(file, "w", format=format) as container:
        streams = []
        if video:
            video_stream = container.add_stream("mpeg4", rate=5, width=32, height=32)
            image = np.zeros((32, 32, 3), np.uint8)
            streams += [(video_stream, [av.VideoFrame.from_ndarray(image) for _ in range(15)])]
        if codec:
            samples = np.tile(make_voiced_signal(rate=rate), (av.AudioLayout(layout).nb_channels, 1))
            frame = av.AudioFrame.from_ndarray(samples.T.reshape(1, -1), format="flt", layout=layout)
            frame.sample_rate, frame.pts = rate, 0
            streams += [(container.add_stream(codec, rate=rate, layout=layout, **settings), [frame])]
        for stream, frames in streams:
            for frame in [*frames, None]:
                container.mux(stream.encode(frame))
    return file.getvalue()


def encode_video(format, codec, tracks, rate=SAMPLE_RATE, video_seconds=(0,)):
    """Encode a frame at each of `video_seconds`, and audio tracks: lists of ``(start time, samples)``."""
    file = io.BytesIO()
    with av.open(file, "w", format=format) as container:
        video_stream = container.add_stream(
            "flv" if format == "flv" else "mpeg4", rate=5, width=32, height=32
        )
        audio_streams = [container.add_stream(codec, rate=rate, layout="mono") for _ in tracks]
        packets = []
        for seconds in video_seconds:
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            frame.pts = 5 * seconds
            packets += video_stream.encode(frame)
        packets += video_stream.encode(None)
        for stream, segments in zip(audio_streams, tracks, strict=True):
            # The segments are encoded back to back, and their packets are then moved to their start times.
            samples = np.concatenate([segment for _, segment in segments], dtype=np.float32)
            offsets = np.cumsum([0] + [len(segment) for _, segment in segments[:-1]]) / rate
            frame = av.AudioFrame.from_ndarray(samples[np.newaxis], format="flt", layout="mono")
            frame.sample_rate, frame.pts = rate, 0
            for packet in [*stream.encode(frame), *stream.encode(None)]:
                index = max(offsets.searchsorted(float(packet.pts * packet.time_base), "right") - 1, 0)
                shift = round((segments[index][0] - offsets[index]) / packet.time_base)
                packet.pts = packet.dts = packet.pts + shift
                packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def compute_peak_correlation(samples, reference=SIGNAL):
    """Return the maximum normalized cross-correlation over lags, since lossy encoders add a delay."""
    return signal.correlate(samples, reference).max() / np.linalg.norm(samples) / np.linalg.norm(reference)
