"""The speaker embedding network and its front end, in PyTorch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

SAMPLE_RATE, N_FFT, HOP_LENGTH, N_MELS, EMBEDDING_DIM = 16000, 512, 160, 64, 192
MIN_VARIANCE = 1e-4


class NetworkConfig(NamedTuple):
    """The defaults are those of xvector-2."""

    stem_channels: int = 16
    #: For each stage of the ResNet: its channels, its (time, frequency) stride and its residual blocks.
    stages: tuple[tuple[int, tuple[int, int], int], ...] = ((32, (1, 2), 1), (48, (2, 2), 2), (64, (1, 2), 2))
    tdnn_channels: int = 384
    n_tdnn_blocks: int = 3
    pooled_channels: int = 768


def make_mel_filters() -> Tensor:
    """Return the package's mel filter bank, of shape (N_FFT // 2 + 1, N_MELS)."""
    frequencies = np.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE)
    edges = np.geomspace(700 + 60, 700 + 7200, N_MELS + 2) - 700
    filters = np.array([np.interp(frequencies, edges[i : i + 3], [0, 1, 0]) for i in range(N_MELS)])
    return torch.tensor(filters / filters.sum(axis=1, keepdims=True), dtype=torch.float32).T


def compute_log_mels(waveforms: Tensor, mel_filters: Tensor) -> Tensor:
    """Map (batch_size, n_samples) to (batch_size, n_frames, N_MELS), as the package does."""
    emphasized = waveforms[:, 1:] - 0.97 * waveforms[:, :-1]
    spectra = torch.fft.rfft(emphasized.unfold(1, N_FFT, HOP_LENGTH) * torch.hamming_window(N_FFT))
    powers = (spectra.real**2 + spectra.imag**2) @ mel_filters
    return torch.log(powers / (powers.mean(dim=(1, 2), keepdim=True) + 1e-20) + 5e-5)


class ConvNorm(nn.Sequential):
    """A zero-padded convolution over (time, frequency), and batch normalization."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        kernel: tuple[int, int],
        stride: tuple[int, int] = (1, 1),
        dilation: int = 1,
    ) -> None:
        padding = dilation * (kernel[0] // 2), kernel[1] // 2
        convolution = nn.Conv2d(n_in, n_out, kernel, stride, padding, (dilation, 1), bias=False)
        super().__init__(convolution, nn.BatchNorm2d(n_out))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = ConvNorm(channels, channels, (3, 3)), ConvNorm(channels, channels, (3, 3))
        nn.init.constant_(self.second[1].weight, 0.3)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x).relu_())).relu_()


class TdnnBlock(nn.Module):
    """A dilated bottleneck over time, with squeeze-and-excitation (Hu, Shen and Sun, 2018)."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.first = ConvNorm(channels, channels // 2, (3, 1), dilation=dilation)
        self.second = ConvNorm(channels // 2, channels, (1, 1))
        self.squeeze, self.excite = nn.Linear(channels, 64), nn.Linear(64, channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x).relu_())
        gate = self.excite(self.squeeze(y.mean(dim=(2, 3))).relu()).sigmoid()
        return (x + y * gate[:, :, None, None]).relu_()


class SpeakerNetwork(nn.Module):
    """A 2-D ResNet, a TDNN, attentive statistics pooling and a linear projection."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        n_in, n_bins, pooled_channels = config.stem_channels, N_MELS, config.pooled_channels
        layers = [ConvNorm(2, n_in, (5, 5), (2, 1)), nn.ReLU(inplace=True)]
        for channels, stride, n_blocks in config.stages:
            layers += [ConvNorm(n_in, channels, (3, 3), stride), nn.ReLU(inplace=True)]
            layers += [ResidualBlock(channels) for _ in range(n_blocks)]
            n_in, n_bins = channels, n_bins // stride[1]
        self.resnet = nn.Sequential(*layers)
        self.tdnn = nn.Sequential(
            ConvNorm(n_in * n_bins, config.tdnn_channels, (1, 1)),
            nn.ReLU(inplace=True),
            *[TdnnBlock(config.tdnn_channels, 1 + index % 3) for index in range(config.n_tdnn_blocks)],
            ConvNorm(config.tdnn_channels, pooled_channels, (1, 1)),
            nn.ReLU(inplace=True),
        )
        self.attention = nn.Sequential(
            nn.Linear(pooled_channels, 96), nn.Tanh(), nn.Linear(96, pooled_channels)
        )
        self.head = nn.Sequential(
            nn.BatchNorm1d(2 * pooled_channels),
            nn.Linear(2 * pooled_channels, EMBEDDING_DIM, bias=False),
            nn.BatchNorm1d(EMBEDDING_DIM, affine=False),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, log_mels: Tensor) -> Tensor:
        """Map (batch_size, n_frames, N_MELS) to embeddings of unit length."""
        mean = log_mels.mean(dim=1, keepdim=True)
        mean_spectrum = (mean - mean.mean(dim=2, keepdim=True)).expand_as(log_mels)
        planes = torch.stack([log_mels - mean, mean_spectrum], dim=3)
        with torch.autocast("cuda", torch.bfloat16, enabled=planes.is_cuda, cache_enabled=False):
            x = self.resnet(planes.permute(0, 3, 1, 2))
            x = x.permute(0, 2, 3, 1).flatten(2)  # (batch_size, n_steps, n_bins * channels)
            x = self.tdnn(x[:, :, None].permute(0, 3, 1, 2))[..., 0].transpose(1, 2)
            weights = self.attention(x).float().softmax(dim=1)
        weighted = weights * x
        mean = weighted.sum(dim=1)
        std = ((weighted * x).sum(dim=1) - mean**2).clamp(min=MIN_VARIANCE).sqrt()
        return functional.normalize(self.head(torch.cat([mean, std], dim=1)))


def save_network(network: SpeakerNetwork, path: Path) -> None:
    state = {
        name: (x.half() if x.ndim > 1 else x).cpu().contiguous() for name, x in network.state_dict().items()
    }
    torch.save({"config": network.config._asdict(), "state": state}, path)


def load_network(path: Path) -> SpeakerNetwork:
    saved = torch.load(path)
    network = SpeakerNetwork(NetworkConfig(**saved["config"]))
    network.load_state_dict(saved["state"])
    return network.eval()
