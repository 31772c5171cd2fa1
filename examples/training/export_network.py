"""Convert the output of train_network.py to the file that `XVector` reads.

    python export_network.py network.pt network.npz

Batch normalization is folded into the weights, which are stored as float16.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from network import ConvNorm, SpeakerNetwork, load_network
from torch import Tensor, nn


def compute_affine(norm: nn.BatchNorm1d | nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """Return the gain and the offset that `norm` applies in evaluation mode."""
    gain = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
    return gain, (norm.bias if norm.affine else 0) - gain * norm.running_mean


def export_convolution(layer: ConvNorm) -> dict[str, Tensor]:
    convolution, norm = layer
    gain, offset = compute_affine(norm)
    weights = (convolution.weight.permute(2, 3, 1, 0) * gain).half()
    return {
        "weights": weights,
        "bias": offset,
        "steps": torch.tensor([*convolution.stride, convolution.dilation[0]]),
    }


def export_network(network: SpeakerNetwork) -> dict[str, np.ndarray]:
    """Return arrays named ``<module>.<field>``, in the order in which the modules run."""
    layers = {}
    for name, module in network.named_modules():
        if isinstance(module, ConvNorm):
            layers[name] = export_convolution(module)
        elif isinstance(module, nn.Linear) and module.bias is not None:
            layers[name] = {"weights": module.weight.T.half(), "bias": module.bias}
    layers = {rename_layer(name): fields for name, fields in layers.items()}
    return flatten_layers(layers | {"head": export_head(network.head)})


def rename_layer(name: str) -> str:
    return (
        name.replace("resnet", "spectral").replace("tdnn", "temporal").replace("attention.2", "attention.1")
    )


def export_head(head: nn.Sequential) -> dict[str, Tensor]:
    input_norm, projection, output_norm = head
    (input_gain, input_offset), (gain, offset) = compute_affine(input_norm), compute_affine(output_norm)
    weights = projection.weight.T * gain
    return {"weights": input_gain[:, None] * weights, "bias": input_offset @ weights + offset}


def flatten_layers(layers: dict[str, dict[str, Tensor]]) -> dict[str, np.ndarray]:
    return {
        f"{name}.{field}": np.ascontiguousarray(tensor.detach().cpu())
        for name, fields in layers.items()
        for field, tensor in fields.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "network", "output":
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    with args.output.open(
        "xb"
    ) as file:  # saved voiceprints depend on a released file, so none is overwritten
        np.savez_compressed(file, **export_network(load_network(args.network)))


if __name__ == "__main__":
    main()
