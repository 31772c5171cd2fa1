"""Sample training batches and validation trials from the output of decode_shards.py."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from augmentation import GROUP_SIZE, Augmenter, draw_flags, expand_groups
from network import SAMPLE_RATE, SpeakerNetwork, compute_log_mels, make_mel_filters
from torch import Tensor
from torch.nn import functional

SPEEDS = (21, 23, 25, 27, 29)  # in 25ths; each speed of a speaker is a class of its own
BATCH_MULTIPLE = GROUP_SIZE * len(SPEEDS)


def load_clips(data_directory: Path, split: str) -> Iterator[tuple[str, str, str, Tensor]]:
    """Yield each clip's speaker, session, corpus and samples, of shape (2, n_samples): plain and coded."""
    for path in sorted(data_directory.glob(f"{split}-*.npy")):
        samples, start = torch.from_numpy(np.load(path)).to(torch.get_default_device()), 0
        for speaker, session, corpus, length in json.loads(path.with_suffix(".json").read_text()):
            yield speaker, session, corpus, samples[:, start : start + length]
            start += length


def load_augmenter(data_directory: Path) -> Augmenter:
    return Augmenter(torch.from_numpy(np.load(data_directory / "noise.npy")).to(torch.get_default_device()))


class BatchSampler:
    """Draws augmented crops from clips: a speaker, a session, a corpus, and samples.

    The samples have the shape (n_copies, n_samples). A second copy has passed through codecs.
    """

    def __init__(self, labeled_clips: Iterable[tuple[str, str, str, Tensor]], augmenter: Augmenter) -> None:
        clips, corpora = defaultdict(list), {}
        for speaker, session, corpus, samples in labeled_clips:
            clips[corpora.setdefault(speaker, corpus), speaker, session].append(samples)
        sessions = sorted(clips)
        sizes = np.array([sum(clip.shape[1] for clip in clips[session]) for session in sessions])
        names, speakers = np.unique([session[:2] for session in sessions], return_inverse=True, axis=0)
        # Speakers with more speech and more sessions are drawn more often, but less than proportionally.
        speaker_weights = np.bincount(speakers, sizes) ** 0.6 * np.minimum(np.bincount(speakers), 3) ** 0.4
        weights = np.sqrt(sizes) * (speaker_weights / np.bincount(speakers, np.sqrt(sizes)))[speakers]
        self.speech = torch.cat([clip for session in sessions for clip in clips[session]], dim=1)
        self.offsets, self.sizes = torch.tensor(np.cumsum(sizes) - sizes), torch.tensor(sizes)
        self.speakers, self.cdf = torch.tensor(speakers), torch.tensor(np.cumsum(weights) / weights.sum())
        # The interval of `cdf` that each session's corpus covers.
        _, counts = np.unique([corpus for corpus, _, _ in sessions], return_counts=True)
        stops = self.cdf[np.cumsum(counts) - 1]
        intervals = torch.stack([functional.pad(stops[:-1], (1, 0)), stops], dim=1)
        self.corpus_intervals = intervals.repeat_interleave(torch.tensor(counts), dim=0)
        self.augmenter, self.mel_filters = augmenter, make_mel_filters()
        self.n_classes = len(names) * len(SPEEDS)
        print(f"{len(names)} speakers, {len(sessions)} sessions, {sizes.sum() / SAMPLE_RATE / 3600:.1f} h")

    def draw_sessions(self, count: int, low: Tensor | float = 0, high: Tensor | float = 1) -> Tensor:
        """Draw sessions from the interval of `cdf` between `low` and `high`."""
        positions = low + (high - low) * torch.rand(count, dtype=torch.float64)
        return torch.searchsorted(self.cdf, positions).clamp(max=len(self.cdf) - 1)

    def draw_target_sessions(self, count: int) -> Tensor:
        """Return the session of each crop of a batch.

        A group shares a corpus as well as a channel, so the channel penalty also removes the corpus's
        language and microphones from the embeddings.
        """
        intervals = expand_groups(self.corpus_intervals[self.draw_sessions(count // GROUP_SIZE)])
        return self.draw_sessions(count, *intervals.T)

    def draw_crops(self, sessions: Tensor, length: int, is_coded: Tensor | int) -> Tensor:
        """Half the crops jump once within their session. A short session wraps around."""
        count, sizes, steps = len(sessions), self.sizes[sessions, None].int(), torch.arange(length).int()
        start, jump = (torch.rand(2, count, 1) * sizes).int()
        indices = (start + steps + jump * (steps > 2 * length * torch.rand(count, 1))) % sizes
        starts = self.offsets[sessions, None] + is_coded * (self.speech.numel() - self.speech.shape[1])
        return self.speech.take(starts + indices).float()

    def draw_batch(self, batch_size: int, length: int, degraded_fraction: float) -> tuple[Tensor, Tensor]:
        """Return log mels of shape (batch_size, n_frames, N_MELS), and class labels."""
        n_groups, n_bins, slice_size = batch_size // GROUP_SIZE, length // 2 + 1, batch_size // len(SPEEDS)
        sessions = self.draw_target_sessions(batch_size)
        is_coded = expand_groups(draw_flags(n_groups, 0.25)).long()
        labels = self.speakers[sessions] * len(SPEEDS) + torch.arange(batch_size) // slice_size
        spectra = []
        for index, speed in enumerate(SPEEDS):  # truncating or padding a spectrum resamples its crop
            rows = slice(index * slice_size, (index + 1) * slice_size)
            spectrum = torch.fft.rfft(self.draw_crops(sessions[rows], length * speed // 25, is_coded[rows]))[
                :, :n_bins
            ]
            spectra.append(functional.pad(spectrum, (0, n_bins - spectrum.shape[1])))
        interferers = self.draw_crops(expand_groups(self.draw_sessions(n_groups)), length, 0)
        waveforms = self.augmenter.degrade(torch.cat(spectra), interferers, degraded_fraction)
        return compute_log_mels(waveforms, self.mel_filters), labels


class ValidationSet:
    """Two crops of each held-out speaker, from two sessions where there are two, clean and degraded."""

    def __init__(
        self, data_directory: Path, length: int = 2 * SAMPLE_RATE, n_degraded_copies: int = 6
    ) -> None:
        clips = defaultdict(list)
        for speaker, session, corpus, samples in load_clips(data_directory, "held_out"):
            clips[speaker].append((corpus, session, samples[0].float()))
        speakers = sorted((own for own in clips.values() if len(own) > 1), key=lambda own: own[0][0])
        speakers = speakers[: len(speakers) // GROUP_SIZE * GROUP_SIZE]
        self.is_cross_session = torch.tensor([own[0][1] != own[1][1] for own in speakers])
        sides = [[torch.cat([clip[2] for clip in own[side::2]]) for own in speakers] for side in (0, 1)]
        crops = torch.stack([speech[torch.arange(length) % len(speech)] for side in sides for speech in side])
        augmenter, mel_filters = load_augmenter(data_directory), make_mel_filters()
        self.clean = compute_log_mels(crops, mel_filters)
        interferers = expand_groups(crops[::GROUP_SIZE].roll(17, 0))
        self.degraded = [
            compute_log_mels(augmenter.degrade(torch.fft.rfft(crops), interferers, 1), mel_filters)
            for _ in range(n_degraded_copies)
        ]

    @torch.no_grad()
    def evaluate(self, network: SpeakerNetwork) -> dict[str, float]:
        """Return EERs in %. In `degraded`, targets change their channel and non-targets share it."""

        def embed(log_mels: Tensor) -> Tensor:
            return torch.cat([network(batch) for batch in log_mels.split(256)])

        was_training = network.training
        network.eval()
        first, second = embed(self.clean).chunk(2)
        scores = first @ second.T
        non_targets = scores[~torch.eye(len(scores), dtype=torch.bool)]
        degraded = torch.stack([embed(log_mels) for log_mels in self.degraded], dim=0)
        groups = degraded.view(-1, GROUP_SIZE, degraded.shape[2])
        same_channel = (groups @ groups.mT)[:, ~torch.eye(GROUP_SIZE, dtype=torch.bool)]
        network.train(was_training)
        return {
            "clean": compute_eer(scores.diagonal(), non_targets),
            "cross_session": compute_eer(scores.diagonal()[self.is_cross_session], non_targets),
            "degraded": compute_eer(
                torch.mul(*degraded.chunk(2, dim=1)).sum(dim=2).ravel(), same_channel.ravel()
            ),
        }


def compute_eer(targets: Tensor, non_targets: Tensor) -> float:
    thresholds = targets.sort().values
    far = 1 - torch.searchsorted(non_targets.sort().values, thresholds) / len(non_targets)
    frr = (torch.arange(len(targets)) + 0.5) / len(targets)
    return round(100 * float(np.interp(0, (frr - far).cpu(), frr.cpu())), 2)
