"""The pretrained weights that a fit starts from: a ResNet-18 of ImageNet (Wightman et al. 2021)."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Float

from jaxsct.core.cluster import gather
from jaxsct.core.errors import InputError, warn

HUB_NAME = "timm/resnet18.a1_in1k"
_USED = "conv1", "bn1", "layer1", "layer2", "layer3"


class Weights(NamedTuple):
    """The arrays of a ResNet-18, under the names that timm and torchvision give them."""

    name: str
    arrays: Mapping[str, np.ndarray]

    def layer(self, name: str, *shape: int) -> tuple[Float[np.ndarray, "side side in out"], np.ndarray]:
        """A convolution's kernel and biases, with the batch normalisation after it folded in."""
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        wanted = {f"{name}.weight": shape[::-1]}
        wanted |= {f"{norm}.{part}": shape[-1:] for part in ("weight", "bias", "running_mean", "running_var")}
        for key, sides in wanted.items():
            if key not in self.arrays or self.arrays[key].shape != sides:
                raise InputError(f"{self.name} is not a ResNet-18: it has no {key} of shape {sides}")
        kernel, gains, biases, means, variances = (self.arrays[key].astype(np.float32) for key in wanted)
        gains /= np.sqrt(variances + 1e-5)
        return kernel.transpose(2, 3, 1, 0) * gains, biases - means * gains


def find_weights(choice: str | None) -> Weights | None:
    """Of a file, of `none`, or by default from the hub. All processes get what the first one found."""
    arrays = {}
    if choice != "none" and (path := choice or (jax.process_index() == 0 and _download())):
        try:
            arrays = safetensors.numpy.load_file(path)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} is not a safetensors file of weights: {error}") from error
    used = [name for name in arrays if name.startswith(_USED)]
    names, *values = gather({jax.process_index(): [np.array(used, str), *map(arrays.get, used)]})[0]
    if choice == "none" or not (choice or len(names)):
        return None
    return Weights(Path(choice).name if choice else HUB_NAME, dict(zip(names.tolist(), values, strict=True)))


def _download() -> str | None:
    """The hub is asked only if its cache on this machine lacks the file."""
    from huggingface_hub import hf_hub_download

    for cached in (True, False):
        with contextlib.suppress(Exception):  # its errors are those of whichever HTTP client it uses
            return hf_hub_download(HUB_NAME, "model.safetensors", local_files_only=cached)
    warn(
        f"{HUB_NAME} could not be fetched from the Hugging Face hub, so this fit starts from nothing and "
        "will be less accurate; give a copy with --weights FILE"
    )
    return None
