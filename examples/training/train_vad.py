"""Train the VAD on the scenes of vad_scenes.py, and write the arrays that the package reads.

    python train_vad.py WORK_DIRECTORY vad.npz

The network has three logits per 20 ms step:

0. foreground speech, which excludes a talker 8 dB or more below the main speaker;
1. any speech, for diarization;
2. the scene contains speech, after `pool_utterance_logits`. Only an auxiliary loss uses it, because
   thresholding it is no more accurate than thresholding the peak of logit 0.
"""

import argparse
from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from pathlib import Path

import joblib
import numpy as np
import torch
from export_network import export_convolution
from muon import Muon
from network import N_MELS, ConvNorm
from torch import Tensor, nn
from torch.nn import functional

FRAMES_PER_BATCH = 5120
POWER_FLOOR = 5e-5  #: relative to the mean mel power, as in the package
UTTERANCE_LOSS_WEIGHT = 0.5
PEAK_LR, WEIGHT_DECAY = 0.015, 0.03
FREEZE_PROGRESS = 0.6  #: the fraction of training after which batch normalization uses fixed statistics

#: Log mel powers of shape (n_scenes, n_frames, N_MELS), and labels of shape (n_scenes, n_frames, 2).
type Scenes = tuple[Tensor, Tensor]


class SpectralLayer(ConvNorm):
    """A convolution over (time, frequency), batch normalization and ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).relu_()


class TdnnLayer(ConvNorm):
    """The same over time, with an optional gate from the mean, and a skip connection if shapes match."""

    def __init__(
        self, n_in: int, n_out: int, width: int = 1, dilation: int = 1, *, is_gated: bool = False
    ) -> None:
        super().__init__(n_in, n_out, (width, 1), dilation=dilation)
        self.gate = nn.Parameter(torch.zeros(n_out, n_out)) if is_gated else None

    def forward(self, x: Tensor) -> Tensor:
        """`x` has shape (batch_size, n_steps, n_in). A CPU convolves faster with time as the last axis."""
        convolution, norm = self
        padding, dilation = convolution.padding[::-1], convolution.dilation[::-1]
        maps = x[:, None].permute(0, 3, 1, 2)
        maps = functional.conv2d(maps, convolution.weight.mT, padding=padding, dilation=dilation)
        y = norm(maps).relu_().permute(0, 2, 3, 1).flatten(1, 2)
        if self.gate is not None:
            y = y * (1 + torch.tanh(y.mean(dim=1, keepdim=True) @ self.gate))
        return x + y if x.shape == y.shape else y


class VadNetwork(nn.Module):
    """Three 2-D convolutions and a gated TDNN, with 7.8 million multiply-adds per second of audio."""

    def __init__(self) -> None:
        super().__init__()
        self.spectral = nn.Sequential(
            SpectralLayer(1, 16, (5, 5), (2, 2)),
            SpectralLayer(16, 16, (3, 3), (1, 2)),
            SpectralLayer(16, 24, (3, 3), (1, 2)),
        )
        self.temporal = nn.Sequential(
            TdnnLayer(24 * N_MELS // 8, 64),
            *[TdnnLayer(64, 64, 3, dilation, is_gated=dilation > 2) for dilation in (1, 2, 4, 8, 14)],
            TdnnLayer(64, 64, is_gated=True),
        )
        self.head = nn.Linear(64, 3)
        self.to(memory_format=torch.channels_last)

    def forward(self, log_mels: Tensor) -> Tensor:
        """Map (batch_size, n_frames, N_MELS) to logits of shape (batch_size, n_frames // 2, 3)."""
        x = self.spectral(log_mels[..., None].permute(0, 3, 1, 2))
        x = x.permute(0, 2, 3, 1).flatten(2)  # (batch_size, n_steps, n_bins * channels)
        return self.head(self.temporal(x))


def export_vad(network: VadNetwork) -> dict[str, np.ndarray]:
    """Return arrays named ``<part>.<index>.<field>``, with batch normalization folded into the weights."""
    tensors = {"head.weights": network.head.weight.T, "head.bias": network.head.bias}
    for name, layer in network.named_modules():
        if isinstance(layer, ConvNorm):
            gate = {} if getattr(layer, "gate", None) is None else {"gate": layer.gate.half()}
            for field, tensor in (export_convolution(layer) | gate).items():
                tensors[f"{name}.{field}"] = tensor
    return {name: np.ascontiguousarray(tensor.detach()) for name, tensor in tensors.items()}


def load_scenes(work_directory: Path, split: str) -> list[Scenes]:
    """Return the finite scenes of all shards of `split`, grouped by length."""
    shards = [joblib.load(path, mmap_mode="r") for path in sorted(work_directory.glob(f"{split}-*.pkl"))]
    groups = []
    for n_frames in shards[0]:
        log_mels, labels = map(np.concatenate, zip(*(shard[n_frames] for shard in shards), strict=True))
        # A channel can make a scene constant, and then its mel powers are NaN.
        is_finite = np.isfinite(log_mels).all(axis=(1, 2))
        groups.append((torch.from_numpy(log_mels[is_finite]), torch.from_numpy(labels[is_finite])))
    return groups


def normalize_log_mels(log_mels: Tensor) -> Tensor:
    powers = log_mels.float().exp()
    return torch.log(powers / powers.mean(dim=(1, 2), keepdim=True) + POWER_FLOOR)


def augment_log_mels(log_mels: Tensor) -> Tensor:
    """Apply a smooth random equalizer to each scene, and shift it by up to 0.7 mel bands."""
    batch_size, orders, bands = len(log_mels), torch.arange(1, 13.0), torch.arange(N_MELS)
    cosines = torch.cos(torch.pi * orders[:, None] * bands / (N_MELS - 1))
    log_gains = torch.rand(batch_size, 1) * (torch.randn(batch_size, 12) / orders**0.8) @ cosines
    sources = (bands + 1.4 * (torch.rand(batch_size, 1) - 0.5)).clamp(0, N_MELS - 1)
    interpolation = (1 - (bands[:, None] - sources[:, None]).abs()).relu()
    return log_mels.float() @ interpolation + log_gains[:, None]


def draw_batches(groups: list[Scenes]) -> Iterator[Scenes]:
    """Yield augmented batches of one scene length each, with all scenes equally likely."""
    frame_counts = torch.tensor([log_mels[..., 0].numel() for log_mels, _ in groups], dtype=torch.float32)
    while True:
        log_mels, labels = groups[torch.multinomial(frame_counts, 1)]
        indices = torch.randint(len(log_mels), (FRAMES_PER_BATCH // log_mels.shape[1],))
        yield augment_log_mels(log_mels[indices]), labels[indices]


def pool_utterance_logits(logits: Tensor) -> Tensor:
    """Average logit 2 over the steps, weighted by the squared probability of foreground speech."""
    weights = (2 * functional.logsigmoid(logits[..., 0].detach())).softmax(dim=1)
    return (weights * logits[..., 2]).sum(dim=1)


def compute_losses(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy of the steps and that of the scenes."""
    step_targets = labels.float().unflatten(1, (-1, 2)).mean(dim=2)
    scene_targets = labels[..., 0].any(dim=1).float()
    return (
        functional.binary_cross_entropy_with_logits(logits[..., :2], step_targets),
        functional.binary_cross_entropy_with_logits(pool_utterance_logits(logits), scene_targets),
    )


@torch.no_grad()
def evaluate_network(network: VadNetwork, groups: list[Scenes]) -> str:
    """Report the scene error rate at a logit of 0, for each scene length."""
    network, rates = deepcopy(network).eval(), []
    for log_mels, labels in groups:
        logits = torch.cat([network(normalize_log_mels(batch)) for batch in log_mels.split(64)])
        is_error = (pool_utterance_logits(logits) > 0) != labels[..., 0].any(dim=1)
        rates.append(f"{log_mels.shape[1]} frames {is_error.float().mean():.1%}")
    return ", ".join(rates)


@torch.no_grad()
def freeze_batch_statistics(network: VadNetwork, batches: Iterator[Scenes]) -> None:
    """Fix the statistics at their mean over 100 batches. Those of one batch depend on its scene length."""
    torch.optim.swa_utils.update_bn((normalize_log_mels(x) for x, _ in islice(batches, 100)), network)
    network.eval()


def train_network(network: VadNetwork, batches: Iterator[Scenes], n_steps: int) -> Iterator[float]:
    """Yield the loss of each step. Muon updates the hidden matrices, and Adam the other parameters."""
    matrices = [x for x in network.parameters() if x.ndim > 1 and x is not network.head.weight]
    others = [x for x in network.parameters() if x.ndim == 1 or x is network.head.weight]
    muon, adam = Muon(matrices, WEIGHT_DECAY), torch.optim.Adam(others, betas=(0.9, 0.99))
    for step in range(n_steps):
        if step == int(FREEZE_PROGRESS * n_steps):
            freeze_batch_statistics(network, batches)
        log_mels, labels = next(batches)
        step_loss, scene_loss = compute_losses(network(normalize_log_mels(log_mels)), labels)
        loss = step_loss + UTTERANCE_LOSS_WEIGHT * scene_loss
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
    parser.add_argument("--steps", type=int, default=3500)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    training, validation = (load_scenes(args.work_directory, split) for split in ("train", "validation"))
    network, losses = VadNetwork(), []
    for loss in train_network(network, draw_batches(training), args.steps):
        losses.append(loss)
        if len(losses) % 500 == 0 or len(losses) == args.steps:
            print(f"step {len(losses)}: loss {np.mean(losses[-500:]):.3f}", flush=True)
            print(f"  validation errors: {evaluate_network(network, validation)}", flush=True)
            np.savez_compressed(args.output, **export_vad(network))


if __name__ == "__main__":
    main()
