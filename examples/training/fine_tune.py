"""Continue training a network on the speakers of a manifest, on a GPU if there is one.

    python fine_tune.py speech.csv fine_tuned.npz --seconds 600

The manifest needs the columns path and speaker. `XVector(model="fine_tuned.npz")` runs the result.
The schedule is in wall time. An interrupted run resumes from fine_tuned.checkpoint: delete it to restart.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from augmentation import GROUP_SIZE, Augmenter
from batches import BATCH_MULTIPLE, SPEEDS, BatchSampler
from manifest import load_sounds, load_speaker_clips, read_manifest
from muon import Muon
from network import EMBEDDING_DIM, SAMPLE_RATE
from tdnn import TdnnNetwork
from torch import Tensor
from torch.nn import functional
from train_network import configure_torch

from skspeaker import XVector

BATCH_SIZE = 4 * BATCH_MULTIPLE
CROP_LENGTHS, CROP_PROBABILITIES = (9600, 16000, 25600), (0.3, 0.45, 0.25)  # samples
MAX_SECONDS_PER_SPEAKER = 120
SCALE, MARGIN, N_NEGATIVE_CLASSES, CENTER_STEP = 30, 0.2, 8000, 0.25  # of the margin softmax
PAIR_SCALE, CHANNEL_PENALTY = 16, 3
N_CHECKPOINTS = 20


class PairSampler(BatchSampler):
    """In each speed's slice of a batch, the second half has the first's speakers on other channels."""

    def draw_target_sessions(self, count: int) -> Tensor:
        first = super().draw_target_sessions(count // 2)
        low = torch.searchsorted(self.speakers, self.speakers[first])
        high = torch.searchsorted(self.speakers, self.speakers[first], right=True)
        second = low + (torch.rand(len(first)) * (high - low)).long()
        return torch.cat([first.view(len(SPEEDS), -1), second.view(len(SPEEDS), -1)], dim=1).ravel()


class FineTuner:
    """A network with its optimizers, and a center for each class that it has seen."""

    def __init__(self, file: Path, sampler: PairSampler, degraded_fraction: float) -> None:
        self.sampler, self.degraded_fraction = sampler, degraded_fraction
        log_mels, _ = sampler.draw_batch(4 * BATCH_SIZE, SAMPLE_RATE, degraded_fraction)
        self.network = TdnnNetwork(np.load(file), log_mels).train()
        self.centers = torch.zeros(sampler.n_classes, EMBEDDING_DIM)
        parameters = list(self.network.parameters())
        self.muon = Muon([weights for weights in parameters if weights.ndim > 1], weight_decay=0.03)
        self.adam = torch.optim.Adam(
            [weights for weights in parameters if weights.ndim == 1], betas=(0.9, 0.99)
        )

    def run_step(self, length: int, lr: float) -> float:
        log_mels, labels = self.sampler.draw_batch(BATCH_SIZE, length, self.degraded_fraction)
        embeddings = self.network(log_mels)
        is_new = ~self.centers[labels].any(dim=1)
        self.centers.index_add_(0, labels[is_new], embeddings[is_new].detach())
        classes = torch.cat([labels, torch.randint(len(self.centers), (N_NEGATIVE_CLASSES,))]).unique()
        classes = classes[self.centers[classes].any(dim=1)]
        centers = functional.normalize(self.centers[classes]).requires_grad_()
        loss = compute_loss(embeddings, torch.searchsorted(classes, labels), centers)
        self.network.zero_grad()
        loss.backward()
        self.adam.param_groups[0]["lr"] = lr / 4
        self.adam.step()
        self.muon.step(lr)
        self.centers[classes] = centers.detach() - CENTER_STEP * BATCH_SIZE / SCALE * centers.grad
        return loss.item()

    def get_state(self) -> list[Tensor]:
        """The tensors of a checkpoint. Adam's moments are left out, since they recover in a few steps."""
        return [*self.network.state_dict().values(), self.centers, *self.muon.momenta]


def compute_loss(embeddings: Tensor, labels: Tensor, centers: Tensor) -> Tensor:
    """An additive margin softmax, a contrastive loss on the pairs, and the cosine within each channel.

    A short run sees each class only a few times, so the pairs teach more than the centers do.
    """
    indices = torch.arange(len(labels))
    logits = (SCALE * embeddings) @ centers.T
    logits[indices, labels] -= SCALE * MARGIN
    partners = indices.view(len(SPEEDS), 2, -1).flip(1).ravel()
    is_same_class = labels[:, None] == labels
    cosines = embeddings @ embeddings.T
    pair_logits = PAIR_SCALE * cosines.masked_fill(is_same_class & (indices != partners[:, None]), -torch.inf)
    is_same_channel = indices[:, None] // GROUP_SIZE == indices // GROUP_SIZE
    return (
        functional.cross_entropy(logits, labels)
        + functional.cross_entropy(pair_logits, partners)
        + CHANNEL_PENALTY * cosines[is_same_channel & ~is_same_class].mean()
    )


def fine_tune(tuner: FineTuner, output: Path, seconds: float, peak_lr: float) -> None:
    """Train for `seconds`, and write the network to `output`."""
    checkpoint, n_saved, n_steps = output.with_suffix(".checkpoint"), 0, 0
    if checkpoint.exists():
        print(f"Resuming from {checkpoint}")
        n_saved, n_steps, state = torch.load(checkpoint)
        for tensor, saved in zip(tuner.get_state(), state, strict=True):
            tensor.copy_(saved)
    torch.manual_seed(n_steps)
    rng = np.random.default_rng(n_steps)
    for index in range(n_saved, N_CHECKPOINTS):
        start, losses = time.monotonic() - seconds * index / N_CHECKPOINTS, []
        while (progress := (time.monotonic() - start) / seconds) < (index + 1) / N_CHECKPOINTS or not losses:
            lr = peak_lr * np.interp(progress, [0, 0.02, 0.2, 1], [0.05, 1, 1, 0.01])
            losses.append(tuner.run_step(int(rng.choice(CROP_LENGTHS, p=CROP_PROBABILITIES)), float(lr)))
        n_steps += len(losses)
        print(f"{(index + 1) / N_CHECKPOINTS:.0%}, step {n_steps}, loss {np.mean(losses):.2f}", flush=True)
        torch.save((index + 1, n_steps, tuner.get_state()), checkpoint.with_suffix(".tmp"))
        checkpoint.with_suffix(".tmp").replace(checkpoint)
    with output.open("xb") as file:
        np.savez_compressed(file, **tuner.network.export_arrays())
    checkpoint.unlink()


def load_sessions(manifest: Path, *, skip_held_out: bool) -> Iterator[tuple[str, str, str, Tensor]]:
    """Yield the speaker, session, corpus and speech of each clip, as int16 of shape (1, n_samples)."""
    n_speakers = 0
    for entries in read_manifest(manifest, held_out=False if skip_held_out else None):
        if not (clips := list(load_speaker_clips(entries, MAX_SECONDS_PER_SPEAKER))):
            print(
                f"Speaker {entries[0].speaker!r} is skipped: no clip, such as {entries[0].path}, is usable."
            )
        n_speakers += bool(clips)
        for clip in clips:
            speech = clip.remove_pauses()
            speech *= min(0.07 / speech.std(), 0.95) * 32767
            yield *clip.entry[1:4], torch.tensor(speech[None]).short()
    if n_speakers < 2:
        raise ValueError(f"{manifest} has {n_speakers} speakers with readable speech; expected at least 2.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument(
        "--model", default=XVector().model, help="a built-in network or a file, to start from"
    )
    parser.add_argument("--lr", type=float, default=1e-3, help="raise it to 5e-3 for thousands of speakers")
    parser.add_argument(
        "--degraded-fraction", type=float, default=0.85, help="of crops, by simulated channels"
    )
    parser.add_argument("--noise", type=Path, help="a directory of sounds to add, besides synthetic noise")
    parser.add_argument("--skip-held-out", action="store_true", help="leave out the speakers of held_out.txt")
    args = parser.parse_args()
    if args.output.suffix != ".npz" or args.output.exists():
        parser.error(f"output is {args.output}; expected the path of a new file that ends in .npz")
    file = XVector(model=args.model).get_file()
    configure_torch()
    sounds = (
        load_sounds(args.noise) if args.noise else [np.random.default_rng(0).normal(size=10 * SAMPLE_RATE)]
    )
    noise = np.concatenate([2000 * sound[: 60 * SAMPLE_RATE] / sound.std() for sound in sounds], dtype="f4")
    noise = np.resize(noise, max(len(noise), 10 * SAMPLE_RATE))
    sampler = PairSampler(
        load_sessions(args.manifest, skip_held_out=args.skip_held_out), Augmenter(torch.tensor(noise))
    )
    fine_tune(FineTuner(file, sampler, args.degraded_fraction), args.output, args.seconds, args.lr)


if __name__ == "__main__":
    main()
