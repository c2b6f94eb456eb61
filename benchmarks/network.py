"""A training step of the default network, beside the same network in PyTorch, which you must install."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import equinox as eqx
import jax
import numpy as np
import torch
from torch.nn import functional

from benchmarks.timing import measure, options, print_table
from jaxsct.core.tracing import network_jit
from jaxsct.sct.network.crops import Crop, Sizes, Variety, Window, vary
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.resnet import CELL, ResNet, _colours
from jaxsct.sct.network.step import Lesson, NetworkStep
from jaxsct.sct.network.unet import Convolution
from jaxsct.sct.network.views import View
from jaxsct.sct.network.weights import find_weights

CASES = {
    "Planes of heads": (View(1.0, CELL, (0.0,)), Sizes(96, 144, 8)),
    "Volumes of limbs": (View(1.25, CELL, (-6.5, -3.2, 0.0, 3.2, 6.5)), Sizes(128, 192, 4)),
}
Tensor = torch.Tensor


def convolved(images: Tensor, matrix: Tensor, biases: Tensor | None = None, stride: int = 1) -> Tensor:
    side = round((len(matrix) / images.shape[1]) ** 0.5)
    kernel = matrix.reshape(side, side, images.shape[1], -1).permute(3, 2, 0, 1)
    return functional.conv2d(images, kernel, biases, stride, (side - 1) // 2)


def layer(part: Convolution, images: Tensor, stride: int = 1) -> Tensor:
    gains = part.gains.detach() if hasattr(part, "gains") else 1
    return convolved(images, part.weights * gains, part.biases, stride)


def normalised(images: Tensor) -> Tensor:
    return images * torch.rsqrt(images.square().mean(1, keepdim=True) + 0.1)


def scattered(images: Tensor) -> Tensor:
    count, _, x, y = images.shape
    cells = images.permute(0, 2, 3, 1).reshape(count, x, y, 2, 2, -1)
    return cells.swapaxes(2, 3).reshape(count, 2 * x, 2 * y, -1).permute(0, 3, 1, 2)


def trunk_in_torch(trunk: ResNet, images: Tensor) -> Tensor:
    """Of crops that lie wholly in the field of view, so that it needs no masks."""
    count, seen, x, y = images.shape
    cells = images.permute(0, 2, 3, 1).reshape(count, x // 2, 2, y // 2, 2, seen).swapaxes(2, 3)
    picture = (cells @ torch.from_numpy(_colours(seen, 1))).flatten(3).permute(0, 3, 1, 2)
    weights = trunk.stem.weights * trunk.stem.gains.detach()
    summed = convolved(functional.pad(picture, (0, 1, 0, 1)), weights[: -4 * seen], trunk.stem.biases)
    fine = torch.relu(summed + convolved(cells.flatten(3).permute(0, 3, 1, 2), weights[-4 * seen :]))
    state, found = functional.max_pool2d(fine, 2), []
    for stage in trunk.stages:
        for block in stage:
            first = layer(block.first, state, 2 if block.shortcut else 1)
            state = layer(block.shortcut, state, 2) if block.shortcut else state
            state = torch.relu(state + layer(block.second, torch.relu(first)))
        found.append(state)
    for (spread, mix), beside in zip(trunk.up, found[-2::-1], strict=True):
        state = normalised(beside) + scattered(layer(spread, normalised(state)))
        state = state + functional.hardswish(2 * layer(mix, normalised(state))) / 2
    return normalised(layer(trunk.beside, fine) / 3 + scattered(layer(trunk.spread, normalised(state))))


def loss_in_torch(network: Network, images: Tensor, crop: Crop) -> Tensor:
    def sampled(maps: Tensor, dx: int = 0, dy: int = 0) -> Tensor:
        grid = (torch.stack([crop.y + dy, crop.x + dx], -1)[:, None] + 0.5) * 2 / images.shape[2] - 1
        return functional.grid_sample(maps, grid, "bilinear", "border", False).movedim(1, -1).flatten(0, 2)

    middle, ct = images[:, [images.shape[1] // 2]], crop.ct.reshape(-1, 1)
    around = [sampled(middle, *step) for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
    detail = 3 * (torch.cat(around, 1) - sampled(middle))
    features = torch.cat([sampled(trunk_in_torch(network.trunk, images)), sampled(images), detail], 1)
    gate, emission = network.mixture.gate, network.mixture.emission
    state = torch.relu(features @ gate.hidden[0] + gate.biases[0])
    state = state + torch.relu(state @ gate.hidden[1] + gate.biases[1])
    logs = torch.log_softmax(state @ gate.readout + gate.offsets, 1)
    shares, means = logs.exp(), emission.intercepts + features @ emission.slopes.T
    levels = ((shares * means).sum(0) / shares.sum(0)).detach()
    crps = (shares * ((levels - ct).abs() - shares @ (levels[:, None] - levels).abs() / 2)).sum(1)
    log_density = torch.logsumexp(logs - ((ct - means) / emission.sds).square() / 2 - emission.sds.log(), 1)
    return (crps + 0.25 * ((shares * means).sum(1) - ct[:, 0]).abs() - 5 * log_density).mean()


def step_in_torch(network: Network, crop: Crop) -> Callable[[], None]:
    """It is given its crops ready, whereas jaxsct's step also turns and spoils them."""
    twin, given = jax.tree.map(lambda leaf: torch.tensor(np.asarray(leaf)), (network, crop))
    leaves, images = (
        [leaf.requires_grad_() for leaf in jax.tree.leaves(twin)],
        given.image.permute(0, 3, 1, 2),
    )
    found = trunk_in_torch(twin.trunk, images).detach().permute(0, 2, 3, 1)
    np.testing.assert_allclose(found, network.scan(crop.image, np.ones_like(crop.inside)).found, atol=5e-3)
    optimisers = (
        torch.optim.Muon([leaf for leaf in leaves if leaf.ndim == 2], 1e-4),
        torch.optim.Adam([leaf for leaf in leaves if leaf.ndim != 2], 1e-4),
    )

    def step() -> None:
        loss_in_torch(twin, images, given).backward()
        torch.nn.utils.clip_grad_norm_(leaves, 100)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()

    return step


def steps() -> Iterator[Sequence[object]]:
    rng, key, weights = np.random.default_rng(0), jax.random.key(0), find_weights(None)
    for name, (view, (side, window, crops)) in CASES.items():
        seen, variety = len(view.neighbours_mm), Variety(*np.ones(2, "f4"))
        network = Network.start(ResNet(weights, 1, seen, rng), view, 1, 24, key)
        windows = Window(
            rng.random((crops, seen, 1, window, window)).astype("f2"),
            rng.uniform(-1000, 1000, (crops, window, window)).astype("f2"),
            np.tile(np.array([0, window], "f4"), (crops, 2, 1)),
            np.ones((crops, 2), "f4"),
        )
        lesson = Lesson(windows, np.zeros(2, np.uint32), np.array(0.01, "f4"), variety, np.array(1, "f4"))
        step, state = network_jit(NetworkStep(side).__call__), NetworkStep(side).begin(network)
        ours = measure(lambda step=step, state=state, lesson=lesson: step(state, lesson), 20)
        theirs = measure(step_in_torch(network, eqx.filter_jit(vary)(windows, key, view, side, variety)), 20)
        yield (
            name,
            f"{crops} × {side}²",
            ours.first,
            1e3 * ours.best,
            1e3 * theirs.best,
            theirs.best / ours.best,
        )


def main() -> None:
    options(__doc__, ["step"])
    header = "Network for", "Crops", "Compiling, s", "jaxsct, ms", "PyTorch, ms", "Times faster"
    print_table("A training step in float32", header, steps())


if __name__ == "__main__":
    main()
