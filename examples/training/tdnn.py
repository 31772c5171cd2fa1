"""A trainable copy of the built-in network, which reads and writes the file that `XVector` runs."""

from collections.abc import Mapping

import numpy as np
import torch
from export_network import compute_affine, export_head, flatten_layers
from network import MIN_VARIANCE
from torch import Tensor, nn
from torch.nn import functional

ATTENTION_CHANNELS = 48


class Layer(nn.Module):
    """A convolution, batch normalization and a ReLU, with an optional gate and residual connection."""

    def __init__(self, arrays: Mapping[str, Tensor], name: str) -> None:
        super().__init__()
        weights, self.steps = arrays[f"{name}.weights"].float(), arrays[f"{name}.steps"].tolist()
        # The file has the normalization folded in. Its gain and bias are restored by `unfold_norm`.
        self.gain, self.bias = weights.flatten(0, 2).norm(dim=0) + 1e-8, arrays[f"{name}.bias"]
        self.weights = nn.Parameter((weights / self.gain).permute(3, 2, 0, 1))
        self.norm = nn.BatchNorm2d(len(self.gain))
        self.gate = nn.Parameter(arrays[f"{name}.gate"].float()) if f"{name}.gate" in arrays else None
        self.hook = self.norm.register_forward_pre_hook(self.unfold_norm)

    def unfold_norm(self, norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        """Adopt the statistics of the first batch, with an affine map that leaves the output unchanged."""
        norm.running_var, norm.running_mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        norm.weight.copy_(self.gain * (norm.running_var + norm.eps).sqrt())
        norm.bias.copy_(self.bias + self.gain * norm.running_mean)
        self.hook.remove()

    def forward(self, x: Tensor) -> Tensor:
        (*stride, dilation), (_, _, n_time_taps, n_frequency_taps) = self.steps, self.weights.shape
        padding = dilation * (n_time_taps // 2), n_frequency_taps // 2
        y = self.norm(functional.conv2d(x, self.weights, None, stride, padding, (max(dilation, 1), 1))).relu()
        if self.gate is not None:
            y = y * (1 + torch.tanh(y.mean(dim=(2, 3)) @ self.gate))[:, :, None, None]
        return x + y if x.shape == y.shape else y

    def export_arrays(self) -> dict[str, Tensor]:
        gain, bias = compute_affine(self.norm)
        arrays = {"weights": (self.weights.permute(2, 3, 1, 0) * gain).half(), "bias": bias}
        gate = {} if self.gate is None else {"gate": self.gate.half()}
        return arrays | gate | {"steps": torch.tensor(self.steps)}


class TdnnNetwork(nn.Module):
    """2-D convolutions, a TDNN, attentive statistics pooling and a projection.

    It computes what the file does. A file without attention gets one whose weights are initially uniform.
    `log_mels` is a typical batch, which supplies the statistics for batch normalization.
    """

    @torch.no_grad()
    def __init__(self, file_arrays: Mapping[str, np.ndarray], log_mels: Tensor) -> None:
        super().__init__()
        arrays = {name: torch.tensor(array) for name, array in file_arrays.items()}
        names = [name.removesuffix(".steps") for name in arrays if name.endswith(".steps")]
        self.spectral = nn.Sequential(*(Layer(arrays, name) for name in names if name.startswith("spectral")))
        self.temporal = nn.Sequential(*(Layer(arrays, name) for name in names if name.startswith("temporal")))
        n_statistics, n_dimensions = arrays["head.weights"].shape
        self.attention = nn.ModuleList(
            [
                nn.Linear(n_statistics // 2, ATTENTION_CHANNELS),
                nn.Linear(ATTENTION_CHANNELS, n_statistics // 2),
            ]
        )
        self.attention[1].weight.zero_()
        for index, layer in enumerate(self.attention if "attention.0.bias" in arrays else []):
            layer.weight.copy_(arrays[f"attention.{index}.weights"].T)
            layer.bias.copy_(arrays[f"attention.{index}.bias"])
        self.head = nn.Sequential(
            nn.BatchNorm1d(n_statistics, affine=False),
            nn.Linear(n_statistics, n_dimensions, bias=False),
            nn.BatchNorm1d(n_dimensions, affine=False),
        )
        self.to(memory_format=torch.channels_last).eval()

        statistics, (input_norm, projection, output_norm) = self.pool_statistics(log_mels), self.head
        input_norm.running_var, input_norm.running_mean = torch.var_mean(statistics, dim=0)
        weights = arrays["head.weights"].T * (input_norm.running_var + input_norm.eps).sqrt()
        projection.weight.copy_(functional.normalize(weights))
        output_norm.running_var = projection(input_norm(statistics)).var(dim=0)

    def pool_statistics(self, log_mels: Tensor) -> Tensor:
        mean = log_mels.mean(dim=1, keepdim=True)
        planes = torch.stack(
            [log_mels - mean, (mean - mean.mean(dim=2, keepdim=True)).expand_as(log_mels)], dim=3
        )
        x = self.spectral(planes.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(2)
        x = self.temporal(x[:, :, None].permute(0, 3, 1, 2))[..., 0].transpose(1, 2)
        weighted = self.attention[1](self.attention[0](x).tanh()).softmax(dim=1) * x
        mean = weighted.sum(dim=1)
        return torch.cat([mean, ((weighted * x).sum(dim=1) - mean**2).clamp(min=MIN_VARIANCE).sqrt()], dim=1)

    def forward(self, log_mels: Tensor) -> Tensor:
        """Map (batch_size, n_frames, N_MELS) to embeddings of unit length."""
        return functional.normalize(self.head(self.pool_statistics(log_mels)))

    @torch.no_grad()
    def export_arrays(self) -> dict[str, np.ndarray]:
        layers = {
            name: module.export_arrays() for name, module in self.named_modules() if isinstance(module, Layer)
        }
        for index, layer in enumerate(self.attention):
            layers[f"attention.{index}"] = {"weights": layer.weight.T.half(), "bias": layer.bias}
        return flatten_layers(layers | {"head": export_head(self.head)})
