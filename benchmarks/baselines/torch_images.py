"""A pupil of the image model in PyTorch, one example at a time."""

import numpy as np
import torch
from torch import nn


def train_pupil(examples: np.ndarray, epochs: int, k: int = 10) -> None:
    """Training only. Sampling and measures would add to its time."""
    torch.manual_seed(0)
    see, say, hear, draw = (
        nn.Sequential(nn.Linear(inputs, hidden), nn.Sigmoid(), nn.Linear(hidden, outputs), nn.Sigmoid())
        for inputs, hidden, outputs in ((784, 128, k), (k, k, k), (k, k, k), (k, 128, 784))
    )
    routes = [nn.Sequential(*pair) for pair in ((see, say), (hear, draw), (see, draw), (say, hear))]
    optimizers = {route: torch.optim.SGD(route.parameters(), lr=5.0) for route in routes}
    encoder, decoder, image_autoencoder, word_autoencoder = routes
    images, observed = (
        torch.tensor(examples[torch.randperm(len(examples))[:size].numpy()]) for size in (400, 1200)
    )
    signals, second_order = torch.randint(2, (400, k)).float(), torch.randperm(400)

    def step(route: nn.Sequential, source: torch.Tensor, target: torch.Tensor) -> None:
        optimizers[route].zero_grad()
        nn.functional.mse_loss(route(source), target).backward()
        optimizers[route].step()

    for epoch in range(epochs):
        for optimizer in optimizers.values():
            optimizer.param_groups[0]["lr"] = 5 * 0.95**epoch
        for first, second in enumerate(second_order):
            step(encoder, images[first], signals[first])
            step(decoder, signals[second], images[second])
            for image in observed[torch.randint(len(observed), (15,))]:
                step(image_autoencoder, image, image)
                with torch.no_grad():
                    thought = see(image)
                step(word_autoencoder, thought, thought)
