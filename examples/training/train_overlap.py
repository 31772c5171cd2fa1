"""Train the overlapped speech detector on the scenes of overlap_scenes.py, and write the package's arrays.

    python train_overlap.py WORK_DIRECTORY overlap.npz

The network has two logits per 20 ms step: at least one speaker is active, and at least two are. The package
uses only the second: on real meetings, the first has more false alarms than the VAD.
"""

import argparse
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import joblib
import numpy as np
import torch
from muon import Muon
from network import N_MELS
from sklearn.metrics import average_precision_score
from torch import Tensor, nn
from torch.nn import functional
from train_vad import SpectralLayer, TdnnLayer, augment_log_mels, export_vad, normalize_log_mels

WINDOW_FRAMES, BATCH_SIZE = 400, 12  # the package runs windows of the same length
PEAK_LR, WEIGHT_DECAY = 0.015, 0.03
LOSS_WEIGHTS = torch.tensor([0.5, 1.5])  #: of speech and of overlap

#: Log mel powers of shape (n_scenes, n_frames, N_MELS), and speaker counts of shape (n_scenes, n_frames).
type Scenes = tuple[Tensor, Tensor]


class OverlapNetwork(nn.Module):
    """Three 2-D convolutions and a gated TDNN."""

    def __init__(self) -> None:
        super().__init__()
        self.spectral = nn.Sequential(
            SpectralLayer(2, 32, (5, 5), (2, 2)),
            SpectralLayer(32, 32, (3, 3), (1, 2)),
            SpectralLayer(32, 32, (3, 3), (1, 2)),
        )
        self.temporal = nn.Sequential(
            TdnnLayer(32 * N_MELS // 8, 80),
            *[
                TdnnLayer(80, 80, 3, dilation, is_gated=dilation in (2, 8))
                for dilation in (1, 2, 4, 8, 16, 3)
            ],
        )
        self.head = nn.Linear(80, 2)
        self.to(memory_format=torch.channels_last)

    def forward(self, log_mels: Tensor) -> Tensor:
        """Map (batch_size, n_frames, N_MELS) to logits of shape (batch_size, n_frames // 2, 2)."""
        x = torch.stack([log_mels, log_mels - log_mels.mean(dim=1, keepdim=True)], dim=-1)
        x = self.spectral(x.permute(0, 3, 1, 2))
        return self.head(self.temporal(x.permute(0, 2, 3, 1).flatten(2)))


def load_scenes(work_directory: Path, split: str) -> Scenes:
    shards = [joblib.load(path, mmap_mode="r") for path in sorted(work_directory.glob(f"{split}-*.pkl"))]
    log_mels, counts = map(np.concatenate, zip(*shards, strict=True))
    return torch.from_numpy(log_mels), torch.from_numpy(counts)


def compute_targets(counts: Tensor) -> Tensor:
    """Map speaker counts of shape (batch_size, n_frames) to targets with the shape of the logits."""
    return torch.stack([counts >= 1, counts >= 2], dim=-1).float().unflatten(1, (-1, 2)).mean(dim=2)


def draw_batch(scenes: Scenes) -> Scenes:
    """Return augmented windows from random positions."""
    log_mels, counts = scenes
    indices = torch.randint(len(counts), (BATCH_SIZE, 1))
    frames = torch.randint(counts.shape[1] - WINDOW_FRAMES + 1, (BATCH_SIZE, 1)) + torch.arange(WINDOW_FRAMES)
    return normalize_log_mels(augment_log_mels(log_mels[indices, frames])), counts[indices, frames]


@torch.no_grad()
def evaluate_network(network: OverlapNetwork, scenes: Scenes) -> str:
    """Report the frame error rate of speech, and the accuracy of overlap, on one window of each scene."""
    network = deepcopy(network).eval()
    log_mels, counts = (tensor[:, WINDOW_FRAMES : 2 * WINDOW_FRAMES] for tensor in scenes)
    logits = torch.cat([network(normalize_log_mels(batch)) for batch in log_mels.split(16)]).flatten(0, 1)
    is_speech, is_overlap = (compute_targets(counts).flatten(0, 1) > 0.5).T
    is_detected = logits[:, 1] > 0
    return (
        f"speech errors {((logits[:, 0] > 0) != is_speech).float().mean():.1%}; overlap precision "
        f"{is_overlap[is_detected].float().mean():.1%}, recall {is_detected[is_overlap].float().mean():.1%}, "
        f"average precision {average_precision_score(is_overlap, logits[:, 1]):.1%}"
    )


def train_network(network: OverlapNetwork, scenes: Scenes, n_steps: int) -> Iterator[float]:
    """Yield the loss of each step. Muon updates the hidden matrices, and Adam the other parameters."""
    matrices = [x for x in network.parameters() if x.ndim > 1 and x is not network.head.weight]
    others = [x for x in network.parameters() if x.ndim == 1 or x is network.head.weight]
    muon, adam = Muon(matrices, WEIGHT_DECAY), torch.optim.Adam(others, betas=(0.9, 0.99))
    for step in range(n_steps):
        if step == int(0.8 * n_steps):  # the last steps adapt to the statistics that are exported
            torch.optim.swa_utils.update_bn((draw_batch(scenes)[0] for _ in range(60)), network)
            network.eval()
        log_mels, counts = draw_batch(scenes)
        loss = functional.binary_cross_entropy_with_logits(
            network(log_mels), compute_targets(counts), weight=LOSS_WEIGHTS
        )
        network.zero_grad()
        loss.backward()
        lr = PEAK_LR * float(np.interp(step / n_steps, [0, 0.01, 0.3, 1], [0.1, 1, 1, 0.01]))
        adam.param_groups[0]["lr"] = lr / 4
        muon.step(lr)
        adam.step()
        yield loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "work_directory", "output":
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=9000)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    training, validation = (load_scenes(args.work_directory, split) for split in ("train", "validation"))
    network, losses = OverlapNetwork(), []
    for loss in train_network(network, training, args.steps):
        losses.append(loss)
        if len(losses) % 500 == 0 or len(losses) == args.steps:
            print(f"step {len(losses)}: loss {np.mean(losses[-500:]):.3f}", flush=True)
            print(f"  validation: {evaluate_network(network, validation)}", flush=True)
            np.savez_compressed(args.output, **export_vad(network))


if __name__ == "__main__":
    main()
