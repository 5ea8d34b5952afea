"""A semi-supervised pupil in PyTorch, one example at a time."""

import torch
from torch import nn


def train_pupil(n: int, bottleneck: int, epochs: int) -> None:
    """Training only. Sampling and measures would add to its time."""
    torch.manual_seed(0)
    encoder, decoder = (
        nn.Sequential(nn.Linear(n, n), nn.Sigmoid(), nn.Linear(n, n), nn.Sigmoid()) for _ in range(2)
    )
    autoencoder = nn.Sequential(encoder, decoder)
    optimizers = {
        network: torch.optim.SGD(network.parameters(), lr=5.0) for network in (encoder, decoder, autoencoder)
    }
    meanings, signals, observed = (
        torch.randint(2, (size, n)).float() for size in (bottleneck, bottleneck, 3 * bottleneck)
    )

    def step(network: nn.Sequential, source: torch.Tensor, target: torch.Tensor) -> None:
        optimizers[network].zero_grad()
        nn.functional.mse_loss(network(source), target).backward()
        optimizers[network].step()

    for _ in range(epochs):
        for first, second in zip(torch.randperm(bottleneck), torch.randperm(bottleneck), strict=True):
            step(decoder, signals[first], meanings[first])
            step(encoder, meanings[second], signals[second])
            for meaning in observed[torch.randint(len(observed), (20,))]:
                step(autoencoder, meaning, meaning)
