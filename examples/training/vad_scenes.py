"""Mix speech and other sounds into labeled scenes, and store their mel spectrograms for train_vad.py.

    python vad_scenes.py speech.csv NOISE_DIRECTORY BEEP_DIRECTORY WORK_DIRECTORY

Both classes share their channels, backgrounds and vocoder, and many non-speech sounds are made from real
recordings, so that "sounds like a real recording" does not predict the label. Existing shards are skipped.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import soxr
import synthetic_sounds as sounds
from manifest import HANGOVER_FRAMES, HOP_LENGTH, SAMPLE_RATE, Clip, load_clip, load_sounds, read_manifest
from numpy.random import Generator
from scipy import ndimage, signal
from synthetic_sounds import draw_log_uniform, normalize_level
from vocoder import (
    FREQUENCIES,
    N_FFT,
    SpeechParameters,
    analyze_speech,
    synthesize_speech,
    upsample_track,
    warp_envelope,
)

from skspeaker.augment import Channel
from skspeaker.datasets import make_speakers
from skspeaker.features._filterbank import compute_mel_powers

#: The number of scenes in a shard, by their length in frames.
SCENE_COUNTS = {32: 250, 48: 350, 72: 400, 104: 400, 160: 300, 256: 220, 400: 90, 640: 20}
MAX_CLIPS_PER_CORPUS = 700
MIN_SNR_DB = 18  #: the energy VAD's labels are unreliable below this
MIN_SPEECH_FRAMES = 24


class Segment(NamedTuple):
    waveform: np.ndarray
    is_speech: np.ndarray  #: one label per `HOP_LENGTH` samples


def load_clips(manifest: Path, *, held_out: bool) -> list[Clip]:
    """Return up to `MAX_CLIPS_PER_CORPUS` clips of each corpus, from as many speakers as possible."""
    rng, corpora = np.random.default_rng(0), defaultdict(list)
    for entries in read_manifest(manifest, held_out=held_out):
        for index, entry in enumerate(entries[: 3 if held_out else 15]):
            corpora[entry.corpus].append((index + rng.random(), entry))
    entries = [entry for ranked in corpora.values() for _, entry in sorted(ranked)[:MAX_CLIPS_PER_CORPUS]]
    return [clip for clip in map(load_clip, entries) if clip and clip.snr_db > MIN_SNR_DB]


def compute_frame_powers(waveform: np.ndarray) -> np.ndarray:
    return waveform[: len(waveform) // HOP_LENGTH * HOP_LENGTH].reshape(-1, HOP_LENGTH).var(axis=1)


def compute_centered_mel_powers(waveform: np.ndarray) -> np.ndarray:
    """Return the package's mel powers, with one frame centered on each `HOP_LENGTH` samples."""
    return compute_mel_powers(np.pad(waveform, (N_FFT - HOP_LENGTH) // 2, "reflect"))


def change_speed(waveform: np.ndarray, speed: float, length: int) -> np.ndarray:
    """Resample, and truncate or zero-pad to `length`."""
    resampled = soxr.resample(waveform.astype(np.float32), SAMPLE_RATE * speed, SAMPLE_RATE, "LQ")[:length]
    return np.pad(resampled, (0, length - len(resampled)))


def draw_excerpt(rng: Generator, waveform: np.ndarray, speed: float, length: int) -> np.ndarray:
    """Return `length` samples at `speed`. A short `waveform` repeats after a pause."""
    source_length = round(length * speed) + HOP_LENGTH
    if len(waveform) < source_length:
        waveform = np.resize(np.pad(waveform, (0, rng.integers(SAMPLE_RATE // 2))), source_length)
    start = rng.integers(len(waveform) - source_length + 1)
    return change_speed(waveform[start : start + source_length], speed, length)


def pad_segment(rng: Generator, segment: Segment, n_frames: int) -> Segment:
    """Zero-pad `segment` to `n_frames`, at a random offset."""
    n_missing = n_frames - len(segment.is_speech)
    n_before = rng.integers(n_missing + 1)
    padding = np.array([n_before, n_missing - n_before])
    return Segment(np.pad(segment.waveform, padding * HOP_LENGTH), np.pad(segment.is_speech, padding))


def raise_pitch(
    rng: Generator, waveform: np.ndarray, frame_indices: np.ndarray, max_ratio: float = 2.6
) -> np.ndarray:
    """Resynthesize the frames at `frame_indices` as a child's, a shouting or an expressive voice."""
    f0, voicing, envelope = (track[frame_indices] for track in analyze_speech(waveform))
    median_f0 = np.median(f0)
    target_f0 = min(median_f0 * draw_log_uniform(rng, 0.8, max_ratio), rng.uniform(350, 520))
    f0 = target_f0 * (f0 / median_f0) ** rng.uniform(0.7, 2)
    emphasis = (1 + (FREQUENCIES / 600) ** 2) / (1 + (FREQUENCIES / 3000) ** 2)  # vocal effort
    envelope = warp_envelope(envelope, rng.uniform(0.95, 1.3 if median_f0 < 170 else 1.2))
    parameters = SpeechParameters(f0, voicing, envelope * emphasis ** rng.uniform(0, 0.5))
    return synthesize_speech(rng, parameters, draw_log_uniform(rng, 0.002, 0.025))


def expand_dynamics(rng: Generator, waveform: np.ndarray) -> np.ndarray:
    """Attenuate the quiet frames, as a noise gate or a noise suppressor does."""
    powers = ndimage.uniform_filter1d(compute_frame_powers(waveform), 3).clip(min=0) + 1e-12
    gains = powers / (powers + powers.max() * draw_log_uniform(rng, 0.001, 0.05))
    return waveform * upsample_track(gains, HOP_LENGTH)


class SceneGenerator:
    """Draws speech and non-speech at about unit active level, and mixes them."""

    def __init__(
        self, clips: list[Clip], noises: list[np.ndarray], beeps: list[np.ndarray], seed: int
    ) -> None:
        self.clips, self.noises, self.beeps, self.rng = clips, noises, beeps, np.random.default_rng(seed)
        self.long_clips = [clip for clip in clips if clip.is_speech.sum() > 150]
        self.channels = [Channel.from_random(self.rng, noises) for _ in range(250)]
        # Recordings with distinct events, such as birdsong, are harder negatives than rain.
        variability = np.array(
            [np.log(compute_mel_powers(x[: 20 * SAMPLE_RATE]) + 1e-9).std(axis=0).mean() for x in noises]
        )
        self.noise_probabilities = variability.astype(float) ** 3 / np.sum(variability.astype(float) ** 3)

    def choose[T](self, items: list[T]) -> T:
        return items[self.rng.integers(len(items))]

    def cut_speech(self, clip: Clip, max_frames: int) -> Segment:
        """Return up to `max_frames` of `clip`, cut at low-energy frames where it is too long."""
        rng, speech_frames = self.rng, np.flatnonzero(clip.is_speech)
        start, stop = 0, len(clip.is_speech)
        if rng.random() < 0.4:  # no silence at either end
            start = speech_frames[0] + rng.integers(HANGOVER_FRAMES + 1)
            stop = speech_frames[-1] + 1 - rng.integers(HANGOVER_FRAMES + 1)
        is_cut = stop - start > max_frames
        if is_cut:
            powers = compute_frame_powers(clip.waveform.astype(np.float32))
            candidates = np.flatnonzero(clip.is_speech & (powers >= np.median(powers[speech_frames])))
            start = max(start, min(rng.choice(candidates) - max_frames // 2, stop - max_frames))
            stop, margin = start + max_frames, min(max_frames // 6, 15)
            if rng.random() < 0.7:
                start += powers[start : start + margin].argmin()
                stop -= powers[stop - margin : stop][::-1].argmin()
        waveform = clip.waveform[start * HOP_LENGTH : stop * HOP_LENGTH].astype(np.float32)
        return Segment(waveform, clip.is_speech[start:stop])

    def draw_syllable(self, max_frames: int) -> Segment:
        """Return one syllable of running speech, faded in and out and perhaps lengthened, as a short word."""
        rng = self.rng
        waveform = self.draw_vowel(rng.integers(18, min(max_frames, 36) + 1))
        n_frames = len(waveform) // HOP_LENGTH
        if rng.random() < 0.4:
            n_stretched = min(round(n_frames * rng.uniform(1, 2)), max_frames, 55)
            indices = np.arange(n_stretched) * n_frames // n_stretched
            waveform = raise_pitch(rng, waveform, indices, max_ratio=1.4)
        fade = sounds.make_note_envelope(len(waveform), rng.uniform(0.01, 0.05), 0, rng.uniform(0.03, 0.12))
        return Segment(waveform * fade, np.ones(len(waveform) // HOP_LENGTH, bool))

    def draw_speech(self, max_frames: int) -> Segment:
        """Return up to `max_frames` of speech: synthetic, one syllable, unchanged, vocoded or resampled."""
        rng, kind = self.rng, self.rng.random()
        clip = self.choose(self.long_clips if max_frames > 120 and rng.random() < 0.6 else self.clips)
        if kind < 0.04:  # the manual's examples and the tests use these voices
            n_frames, snr = rng.integers(min(36, max_frames), max_frames + 1), rng.uniform(15, 60)
            duration, seed = n_frames * HOP_LENGTH / SAMPLE_RATE, rng.integers(1000, 2**31)
            ((waveform, _),), _ = make_speakers(1, 1, duration=duration, snr=snr, random_state=seed)
            is_speech = np.ones(n_frames, bool)
        elif kind < 0.14 and max_frames < 120:
            waveform, is_speech = self.draw_syllable(max_frames)
        elif kind < 0.52:
            waveform, is_speech = self.cut_speech(clip, max_frames)
        else:
            is_vocoded = kind < 0.73
            speed = draw_log_uniform(rng, *((0.55, 1.2) if is_vocoded else (0.82, 1.42)))
            waveform, is_speech = self.cut_speech(clip, int(max_frames * speed))
            indices = (np.arange(min(int(len(is_speech) / speed), max_frames)) * speed).astype(int)
            is_speech = is_speech[indices]
            if is_vocoded:
                waveform = raise_pitch(rng, waveform, indices)
            else:
                waveform = change_speed(waveform, speed, len(indices) * HOP_LENGTH)
        if is_speech.sum() < 12:
            return self.draw_speech(max_frames)
        if rng.random() < 0.12:
            waveform = expand_dynamics(rng, waveform)
        if rng.random() < 0.15:
            waveform = sounds.add_reverberation(rng, waveform)
        level = np.sqrt(compute_frame_powers(waveform)[is_speech].mean())
        return Segment(waveform / (level + 1e-9), is_speech)

    def draw_vowel(self, n_frames: int) -> np.ndarray:
        """Return the loudest `n_frames` of an excerpt of real speech."""
        waveform, _ = self.cut_speech(self.choose(self.clips), 80)
        log_powers = np.log(compute_frame_powers(waveform) + 1e-9)
        sums = np.convolve(log_powers, np.ones(min(n_frames, len(log_powers))), "valid")
        return waveform[sums.argmax() * HOP_LENGTH :][: n_frames * HOP_LENGTH]

    def draw_recorded_noise(self, speed: float, length: int) -> np.ndarray:
        noise = self.noises[self.rng.choice(len(self.noises), p=self.noise_probabilities)]
        return draw_excerpt(self.rng, noise, speed, length)

    def draw_gated_recording(self, length: int) -> np.ndarray:
        """Return slowed ambient sound with its dynamics expanded. Slowed birdsong resembles mammals."""
        waveform = self.draw_recorded_noise(draw_log_uniform(self.rng, 0.1, 0.7), length)
        _, _, spectra = signal.stft(waveform, nperseg=N_FFT)
        magnitudes = np.abs(spectra)
        contrast = magnitudes / (
            np.median(magnitudes, axis=1, keepdims=True) + 1e-3 * magnitudes.max() + 1e-12
        )
        gains = ndimage.uniform_filter(contrast, 3).clip(max=8) ** self.rng.uniform(0.5, 2)
        return signal.istft(spectra * gains)[1][:length]

    def draw_warped_speech(self, length: int) -> np.ndarray:
        """Return speech that is far too fast or too slow for a human, or less so and time-reversed."""
        speed_ranges = [((0.25, 0.48), 1), ((2.4, 3.6), 1), ((0.4, 0.6), -1), ((2, 2.8), -1)]
        speed_range, direction = self.choose(speed_ranges)
        waveform = self.choose(self.clips).remove_pauses()[::direction]
        return draw_excerpt(self.rng, waveform, draw_log_uniform(self.rng, *speed_range), length)

    def draw_transposed_speech(self, length: int) -> np.ndarray:
        """Resynthesize speech with its f0 and its formants outside the human range."""
        rng, n_frames = self.rng, length // HOP_LENGTH
        speed, direction = draw_log_uniform(rng, 0.25, 1.2), rng.choice([1, -1])
        source_length = (int(n_frames * speed) + 8) * HOP_LENGTH
        waveform = draw_excerpt(rng, self.choose(self.clips).remove_pauses()[::direction], 1, source_length)
        indices = (np.arange(n_frames) * speed).astype(int)
        f0, voicing, envelope = (track[indices] for track in analyze_speech(waveform))
        f0_range, formant_range = self.choose(
            [
                ((750, 1500), (0.8, 2.2)),
                ((300, 800), (2, 2.8)),
                ((30, 500), (0.35, 0.55)),
                ((20, 45), (0.5, 1.6)),
            ]
        )
        f0 = draw_log_uniform(rng, *f0_range) * (f0 / np.median(f0)) ** rng.uniform(0.5, 2)
        parameters = SpeechParameters(
            f0, voicing, warp_envelope(envelope, draw_log_uniform(rng, *formant_range))
        )
        return synthesize_speech(rng, parameters, draw_log_uniform(rng, 0.003, 0.15))

    def draw_non_speech(self, n_frames: int, *, is_beside_speech: bool = False) -> np.ndarray:
        """Return one non-speech sound. With `is_beside_speech`, chimes and beeps have 4 times the weight."""
        rng, length, tone_weight = self.rng, n_frames * HOP_LENGTH, 4 if is_beside_speech else 1
        n_vowel_frames = rng.integers(8, 21)
        sources = [
            (33, lambda: sounds.synthesize_calls(rng, length)),
            (
                13,
                lambda: sounds.synthesize_calls(
                    rng, length, analyze_speech(self.draw_vowel(n_vowel_frames)).envelope
                ),
            ),
            (10, lambda: sounds.synthesize_looped_calls(rng, length, self.draw_vowel(n_vowel_frames))),
            (7, lambda: sounds.synthesize_call_mixture(rng, length)),
            (7, lambda: self.draw_warped_speech(length)),
            (5, lambda: self.draw_transposed_speech(length)),
            (5, lambda: self.draw_gated_recording(length)),
            (5, lambda: self.draw_recorded_noise(draw_log_uniform(rng, 0.4, 1.6), length)),
            (7, lambda: sounds.synthesize_machine(rng, length)),
            (3, lambda: sounds.synthesize_turbulence(rng, length)),
            (1, lambda: sounds.synthesize_noise(rng, length)),
            (3, lambda: sounds.synthesize_impacts(rng, length)),
            (3, lambda: sounds.synthesize_melody(rng, length)),
            (3, lambda: sounds.synthesize_music(rng, length)),
            (2 * tone_weight, lambda: sounds.synthesize_chime(rng, length)),
            (2 * tone_weight, lambda: sounds.synthesize_beeps(rng, length)),
            (
                3 * tone_weight,
                lambda: draw_excerpt(rng, self.choose(self.beeps), rng.uniform(0.3, 1.5), length),
            ),
        ]
        weights = np.array([weight for weight, _ in sources])
        waveform = sources[rng.choice(len(sources), p=weights / weights.sum())][1]().astype(np.float32)
        if rng.random() < 0.35:  # recorded speech has a room of its own before the channel, too
            waveform = sounds.add_reverberation(rng, waveform)
        powers = compute_frame_powers(waveform)
        return waveform / (np.sqrt(powers[powers >= 0.01 * powers.max()].mean()) + 1e-9)

    def draw_background(self, length: int) -> np.ndarray:
        """Return a noise floor, a real recording's pauses, or louder music or other sound."""
        rng, kind = self.rng, self.rng.random()
        if kind < 0.12:
            sound = self.draw_non_speech(length // HOP_LENGTH)
            return sound * draw_log_uniform(rng, 0.03, 0.4) + 1e-3 * sounds.draw_white_noise(rng, length)
        clip = self.choose(self.clips)
        is_pause = ~ndimage.binary_dilation(clip.is_speech, iterations=6)
        if kind < 0.5 and is_pause.sum() > 25:
            noise = np.resize(clip.waveform[is_pause.repeat(HOP_LENGTH)].astype(np.float32), length)
            level = draw_log_uniform(rng, 0.003, 0.08)
        else:
            noise, level = sounds.synthesize_noise(rng, length), draw_log_uniform(rng, 1e-4, 0.4)
        return normalize_level(noise) * level + 1e-5 * sounds.draw_white_noise(rng, length)

    def draw_sequence(self, n_frames: int) -> Segment:
        """Alternate speech with other sounds or pauses."""
        rng, segments, is_speech_next = self.rng, [], self.rng.random() < 0.5
        while n_frames:
            if is_speech_next and n_frames >= MIN_SPEECH_FRAMES:
                waveform, is_speech = self.draw_speech(
                    rng.integers(max(MIN_SPEECH_FRAMES, n_frames // 3), n_frames + 1)
                )
                waveform = waveform * rng.uniform(0.8, 1.25)
            else:
                is_speech = np.zeros(min(rng.integers(10, 40 + n_frames // 2), n_frames), bool)
                waveform = np.zeros(len(is_speech) * HOP_LENGTH, np.float32)
                if len(is_speech) >= 8 and rng.random() < 0.85:
                    waveform = self.draw_non_speech(len(is_speech), is_beside_speech=True)
                    waveform *= draw_log_uniform(rng, 0.15, 6)
            segments.append(Segment(waveform, is_speech))
            n_frames, is_speech_next = n_frames - len(is_speech), not is_speech_next
        return Segment(*map(np.concatenate, zip(*segments, strict=True)))

    def apply_channel(self, waveform: np.ndarray) -> np.ndarray:
        rng = self.rng
        if rng.random() < 0.75:
            channel = self.choose(self.channels)
            if rng.random() < 0.8:  # codecs dominate the run time
                channel = replace(channel, codec=None)
            waveform = channel(waveform, rng)
        if rng.random() < 0.12:  # a sample rate of 8 kHz, or a muffled microphone
            cutoff = rng.uniform(3400, 4000) if rng.random() < 0.75 else rng.uniform(1800, 3400)
            waveform = sounds.apply_equalizer(
                waveform, 1 / (1 + (FREQUENCIES / cutoff) ** rng.uniform(8, 50))
            )
        return waveform

    def draw_scene(self, n_frames: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a waveform, and labels of shape (n_frames, 2): foreground speech and any speech."""
        rng, kind = self.rng, self.rng.random()
        is_background_speech = np.zeros(n_frames, bool)
        if kind < 0.46:
            n_active = n_frames if rng.random() < 0.5 else rng.integers(n_frames // 2, n_frames + 1)
            segment = Segment(self.draw_non_speech(n_active), np.zeros(n_active, bool))
            waveform, is_speech = pad_segment(rng, segment, n_frames)
        elif kind < 0.62 and n_frames > 60:
            waveform, is_speech = self.draw_sequence(n_frames)
        else:
            has_interferer = n_frames > 60 and rng.random() < 0.35
            max_frames = n_frames
            if n_frames > 60 and rng.random() < (0.6 if has_interferer else 0.25):
                max_frames = rng.integers(n_frames // 3 + 15, n_frames)
            waveform, is_speech = pad_segment(rng, self.draw_speech(max_frames), n_frames)
            if has_interferer:
                clip = self.choose(self.long_clips)
                interferer, is_background_speech = pad_segment(rng, self.cut_speech(clip, n_frames), n_frames)
                level = clip.remove_pauses().std() * 10 ** (draw_log_uniform(rng, 7.5, 22) / 20)
                waveform = waveform + interferer / level
        waveform = self.apply_channel((waveform + self.draw_background(len(waveform))).astype(np.float32))
        return waveform, np.column_stack([is_speech, is_speech | is_background_speech])

    def draw_shard(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Map each scene length to its log mel powers, as float16, and its labels."""
        shard = {}
        for n_frames, count in SCENE_COUNTS.items():
            waveforms, labels = zip(*(self.draw_scene(n_frames) for _ in range(count)), strict=True)
            log_mels = [np.log(compute_centered_mel_powers(waveform) + 1e-12) for waveform in waveforms]
            shard[n_frames] = np.array(log_mels, np.float16), np.array(labels)
        return shard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "manifest", "noise_directory", "beep_directory", "work_directory":
        parser.add_argument(name, type=Path)
    parser.add_argument("--shards", type=int, default=22, help="the number of training shards")
    args = parser.parse_args()
    memory = joblib.Memory(args.work_directory, verbose=0)
    noises, beeps = map(memory.cache(load_sounds), (args.noise_directory, args.beep_directory))
    for split, seeds in ("validation", range(1)), ("train", range(1, 1 + args.shards)):
        clips = memory.cache(load_clips)(args.manifest, held_out=split == "validation")
        print(f"{split}: {len(clips)} clips", flush=True)
        for seed in seeds:
            if not (path := args.work_directory / f"{split}-{seed:03}.pkl").exists():
                joblib.dump(SceneGenerator(clips, noises, beeps, seed).draw_shard(), path.with_suffix(".tmp"))
                path.with_suffix(".tmp").replace(path)


if __name__ == "__main__":
    main()
