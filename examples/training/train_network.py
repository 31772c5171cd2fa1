"""Train the speaker embedding network, on a GPU if there is one.

    python train_network.py DATA_DIRECTORY network.pt --seconds 1000

DATA_DIRECTORY is the output of decode_shards.py. The schedule follows the clock, so two runs agree in quality
but not in bytes. A run that is interrupted resumes from network.checkpoint.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from augmentation import GROUP_SIZE
from batches import BATCH_MULTIPLE, BatchSampler, ValidationSet, load_augmenter, load_clips
from muon import Muon
from network import EMBEDDING_DIM, NetworkConfig, SpeakerNetwork, save_network
from torch import Tensor
from torch.nn import functional

CROP_LENGTHS = (9600, 16000, 25600, 40000)  # samples
#: The probability of each length, before and after 80% of the run.
EARLY_PROBABILITIES, LATE_PROBABILITIES = (0.2, 0.35, 0.3, 0.15), (0.1, 0.2, 0.3, 0.4)
HAS_CUDA = torch.cuda.is_available()


class Hyperparameters(NamedTuple):
    batch_size: int = 12 * BATCH_MULTIPLE
    muon_lr: float = 0.01
    adam_lr: float = 3e-3
    weight_decay: float = 0.05
    margin: float = 0.25  #: additive angular margin in radians, on crops of 2 s or more
    scale: float = 32.0
    channel_penalty: float = 2.0  #: the weight of the mean cosine between speakers who share a channel
    degraded_fraction: float = 0.85


class Trainer:
    """A network with its class centers and optimizers: Muon for matrices, and Adam for the rest."""

    def __init__(self, network: SpeakerNetwork, sampler: BatchSampler, params: Hyperparameters) -> None:
        self.network, self.sampler, self.params = network.train(), sampler, params
        self.centers = functional.normalize(torch.randn(sampler.n_classes, EMBEDDING_DIM)).requires_grad_()
        self.muon = Muon(
            (weights for weights in network.parameters() if weights.ndim > 1), params.weight_decay
        )
        vectors = [weights for weights in network.parameters() if weights.ndim == 1]
        self.adam = torch.optim.Adam(
            [*vectors, self.centers],
            torch.tensor(0.0),
            (0.9, 0.99),
            eps=1e-10,
            capturable=HAS_CUDA,
            fused=True,
        )
        # Tensors, so that a captured CUDA graph sees their changes.
        self.lr_scale, self.margin_scale, self.mean_loss = torch.zeros(()), torch.zeros(()), torch.zeros(())

    def compute_loss(self, log_mels: Tensor, labels: Tensor) -> Tensor:
        """The additive angular margin softmax, and the channel penalty."""
        params, embeddings = self.params, self.network(log_mels)
        centers = functional.normalize(self.centers)
        cosines = (embeddings * centers.index_select(0, labels)).sum(dim=1, keepdim=True)
        margin = params.margin * self.margin_scale * min(1, (log_mels.shape[1] / 200) ** 0.5)
        shifted = cosines * torch.cos(margin) - (1 - cosines**2).clamp(min=1e-6).sqrt() * torch.sin(margin)
        logits = ((params.scale * embeddings) @ centers.T).scatter_(
            1, labels[:, None], params.scale * shifted
        )
        loss = functional.cross_entropy(logits, labels)
        self.mean_loss.lerp_(loss.detach(), 0.01)
        group_norms = embeddings.view(-1, GROUP_SIZE, EMBEDDING_DIM).sum(dim=1).square().sum(dim=1)
        return loss + params.channel_penalty * (group_norms.mean() - GROUP_SIZE) / (
            GROUP_SIZE * (GROUP_SIZE - 1)
        )

    def run_step(self, length: int) -> None:
        params = self.params
        self.network.zero_grad()
        self.centers.grad = None
        self.compute_loss(
            *self.sampler.draw_batch(params.batch_size, length, params.degraded_fraction)
        ).backward()
        with torch.no_grad():
            self.adam.param_groups[0]["lr"].copy_(params.adam_lr * self.lr_scale)
            self.adam.step()
            self.centers.div_(self.centers.norm(dim=1, keepdim=True))
            self.muon.step(params.muon_lr * self.lr_scale)

    def get_state(self) -> list[Tensor]:
        """Every tensor that training changes. Adam has its own only after a step."""
        adam_state = [tensor for state in self.adam.state.values() for tensor in state.values()]
        return [*self.network.state_dict().values(), self.centers.detach(), *self.muon.momenta, *adam_state]


def make_step_functions(trainer: Trainer) -> dict[int, Callable[[], None]]:
    """Return a function for each crop length. On a GPU it replays a CUDA graph, which saves the launches."""
    if not HAS_CUDA:
        trainer.run_step(CROP_LENGTHS[0])
        return {length: partial(trainer.run_step, length) for length in CROP_LENGTHS}
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for length in CROP_LENGTHS * 2:
            trainer.run_step(length)
    torch.cuda.synchronize()
    graphs = {length: torch.cuda.CUDAGraph() for length in CROP_LENGTHS}
    for length, graph in graphs.items():
        with torch.cuda.graph(graph, stream=stream):
            trainer.run_step(length)
    return {length: graph.replay for length, graph in graphs.items()}


def train(
    trainer: Trainer, validation: ValidationSet, output: Path, seconds: float, n_reports: int = 10
) -> None:
    """Train for `seconds`. Each report validates the network, and saves it and a checkpoint."""
    steps, checkpoint = make_step_functions(trainer), output.with_suffix(".checkpoint")
    n_reported = n_steps = 0
    if checkpoint.exists():
        n_reported, n_steps, state = torch.load(checkpoint)
        for tensor, saved in zip(trainer.get_state(), state, strict=True):
            tensor.copy_(saved)
    torch.manual_seed(n_steps)
    rng = np.random.default_rng(n_steps)
    for report in range(n_reported, n_reports):
        start = time.monotonic() - seconds * report / n_reports
        while (progress := (time.monotonic() - start) / seconds) < (report + 1) / n_reports:
            trainer.lr_scale.fill_(np.interp(progress, [0, 0.02, 0.25, 1], [0.05, 1, 1, 0.005]))
            trainer.margin_scale.fill_(np.interp(progress, [0.05, 0.35], [0, 1]))
            for length in rng.choice(
                CROP_LENGTHS, 5, p=EARLY_PROBABILITIES if progress < 0.8 else LATE_PROBABILITIES
            ):
                steps[length]()
                n_steps += 1
            loss = trainer.mean_loss.item()  # waits for the GPU, so that the clock follows the work
        print(
            f"{progress:.0%}, step {n_steps}, loss {loss:.2f}, EER {validation.evaluate(trainer.network)}",
            flush=True,
        )
        save_network(trainer.network, output)
        torch.save((report + 1, n_steps, trainer.get_state()), checkpoint)
    checkpoint.unlink()


def configure_torch() -> None:
    torch.set_default_device("cuda" if HAS_CUDA else "cpu")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, default=1000)
    parser.add_argument("--corpora", nargs="+", help="train on these corpora of the manifest alone")
    for name, default in Hyperparameters._field_defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    args = parser.parse_args()
    configure_torch()
    validation = ValidationSet(args.data_directory)
    params = Hyperparameters(*(getattr(args, name) for name in Hyperparameters._fields))
    clips = load_clips(args.data_directory, "train")
    if args.corpora:
        clips = (clip for clip in clips if clip[2] in args.corpora)
    sampler = BatchSampler(clips, load_augmenter(args.data_directory))
    trainer = Trainer(SpeakerNetwork(NetworkConfig()), sampler, params)
    train(trainer, validation, args.output, args.seconds)


if __name__ == "__main__":
    main()
