"""The trunk that starts from pretrained weights, and where those come from."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsct import InputError, InputWarning
from jaxsct.core.tracing import NETWORK_OPTIONS
from jaxsct.io import read_model, write_model
from jaxsct.sct import Settings, quick_score, simulate_cohort, train
from jaxsct.sct.network.resnet import Block, ResNet
from jaxsct.sct.network.weights import HUB_NAME, Weights, find_weights
from jaxsct.sct.network.winograd import convolve
from jaxsct.workflows.info import describe_model

WIDTHS = 8, 16, 32


@pytest.fixture(autouse=True)
def _narrow(monkeypatch):
    monkeypatch.setattr("jaxsct.sct.network.resnet._WIDTHS", WIDTHS)


def narrow_resnet():
    """Random arrays, under PyTorch's names and with its order of axes."""
    rng, shapes = np.random.default_rng(0), {("conv1", "bn1"): (WIDTHS[0], 3, 7, 7)}
    for (stage, width), block in itertools.product(enumerate(WIDTHS), range(2)):
        name, inputs = f"layer{stage + 1}.{block}", WIDTHS[max(stage - 1 + block, 0)]
        shapes[f"{name}.conv1", f"{name}.bn1"] = width, inputs, 3, 3
        shapes[f"{name}.conv2", f"{name}.bn2"] = width, width, 3, 3
        shapes[f"{name}.downsample.0", f"{name}.downsample.1"] = width, inputs, 1, 1
    arrays = {}
    for (convolution, norm), shape in shapes.items():
        arrays[f"{convolution}.weight"] = rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        arrays |= {f"{norm}.{part}": rng.uniform(0.5, 1.5, shape[0]) for part in ("weight", "running_var")}
        arrays |= {f"{norm}.{part}": rng.normal(0, 0.2, shape[0]) for part in ("bias", "running_mean")}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


@pytest.fixture
def weights_file(tmp_path):
    safetensors.numpy.save_file(narrow_resnet(), tmp_path / "narrow.safetensors")
    return tmp_path / "narrow.safetensors"


def plainly(images, kernel, stride=1):
    pads, layout = [(len(kernel.T) // 2,) * 2] * 2, ("NHWC", "OIHW", "NHWC")
    return jax.lax.conv_general_dilated(images, kernel, (stride, stride), pads, None, None, layout)


@settings(max_examples=4)
@given(st.integers(1, 2), st.integers(5, 13), st.integers(5, 9))
def test_the_convolution_by_tiles_and_its_gradient_are_the_plain_ones(count, rows, columns):
    rng = np.random.default_rng(rows)
    images, weights, along = (
        rng.normal(size=shape).astype("f4")
        for shape in ((count, rows, columns, 3), (27, 4), (count, rows, columns, 4))
    )

    def with_gradient(function):
        result, pull = jax.vjp(function, images, weights)
        return result, *pull(along)

    expected = with_gradient(lambda x, w: plainly(x, w.reshape(3, 3, 3, 4).transpose(3, 2, 0, 1)))
    found = jax.jit(lambda: with_gradient(lambda x, w: convolve(x, w, training=True)))()
    for own, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, plain, atol=2e-4)


@pytest.mark.parametrize(("name", "inputs"), [("layer2.0", 8), ("layer2.1", 16)])
def test_a_block_is_the_residual_block_of_its_weights(name, inputs):
    arrays, images = narrow_resnet(), np.random.default_rng(1).random((2, 16, 12, inputs), "f4")

    def layer(state, convolution, norm, stride=1):
        parts = "weight", "bias", "running_mean", "running_var"
        gain, bias, mean, variance = (arrays[f"{name}.{norm}.{part}"] for part in parts)
        summed = plainly(state, arrays[f"{name}.{convolution}.weight"], stride)
        return (summed - mean) / np.sqrt(variance + 1e-5) * gain + bias

    beside = images if inputs == 16 else layer(images, "downsample.0", "downsample.1", 2)
    expected = jax.nn.relu(
        beside + layer(jax.nn.relu(layer(images, "conv1", "bn1", 16 // inputs)), "conv2", "bn2")
    )
    found = jax.jit(lambda: Block(Weights("", arrays), name, inputs, 16)(images, 1, convolve))()
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("seen", [1, 5])
def test_the_stem_takes_neighbouring_slices_as_the_colours_of_a_picture(seen):
    weights, images = (
        Weights("", narrow_resnet()),
        np.random.default_rng(1).random((1, 32, 32, seen, 2), "f4"),
    )
    slices = images.mean(-1)
    colours = [slices[..., part].mean(-1) for part in ([[0]] * 3 if seen == 1 else [[0, 1], [2], [3, 4]])]
    kernel, biases = weights.layer("conv1", 7, 7, 3, WIDTHS[0])
    # The stem's cells begin one pixel after the plain convolution's.
    shifted = np.pad(np.stack(colours, -1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = jax.nn.relu(plainly(shifted, kernel.transpose(3, 2, 0, 1), 2) + biases)[:, 1:, 1:]
    trunk = ResNet(weights, 2, 2 * seen, np.random.default_rng(0))
    found = jax.jit(lambda: trunk.encode(images.reshape(1, 32, 32, -1), np.ones((1, 32, 32, 1), "f4"))[0])()
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_width_of_the_padding_changes_nothing_and_forward_derivatives_work():
    trunk = ResNet(Weights("", narrow_resnet()), 1, 5, np.random.default_rng(0))
    inside = np.pad(np.ones((1, 20, 26, 1), "f4"), [(0, 0), (4, 40), (4, 34), (0, 0)])
    images = np.random.default_rng(1).normal(size=(1, 64, 64, 5)).astype("f4") * inside
    wide, slope = jax.jit(lambda: jax.jvp(lambda each: trunk(each, inside), (images,), (images,)))()
    narrow = jax.jit(lambda: trunk(images[:, :32, :32], inside[:, :32, :32]))()
    np.testing.assert_allclose(narrow, wide[:, :16, :16], atol=1e-4)
    assert np.abs(slope).max() > 0.1


@pytest.mark.long
def test_a_fit_from_a_file_of_weights_learns_and_needs_the_file_no_more(weights_file, tmp_path, monkeypatch):
    monkeypatch.setitem(NETWORK_OPTIONS, "xla_backend_optimization_level", 1)
    *training, new = simulate_cohort(4, size=32, seed=3)
    model = train(training, Settings(classes=6, max_steps=80, align_training=False, weights=weights_file))
    write_model(tmp_path / "model", model)
    weights_file.unlink()
    synthetic = read_model(tmp_path / "model").predict(new)
    np.testing.assert_array_equal(synthetic.upper, model.predict(new).upper)
    assert quick_score(synthetic, new)["mae"] < 0.6 * np.abs(new.ct[new.mask]).mean()
    assert describe_model(tmp_path / "model")["Networks"] == "1, started from narrow.safetensors"
    begun = Block(Weights("", narrow_resnet()), "layer1.0", 8, 8).first
    learned = model.estimator.network.trunk.stages[0][0].first
    np.testing.assert_array_equal(learned.gains, begun.gains)
    assert 0.5 < np.corrcoef(learned.weights.ravel(), begun.weights.ravel())[0, 1] < 0.9999
    with pytest.raises(InputError, match="takes no others"):
        train(training, replace(model.settings, weights="none"), start=model)


def test_the_hub_is_asked_only_for_what_its_cache_lacks(weights_file, monkeypatch):
    asked, cached = [], []

    def download(name, file, local_files_only):
        if not local_files_only:
            asked.append(name)
            cached.append(weights_file)
        return cached[0]

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert find_weights("none") is None and find_weights(str(weights_file)) and not asked
    assert [find_weights(None).name for _ in range(2)] == [HUB_NAME] * 2 and asked == [HUB_NAME]


def test_without_the_hub_a_fit_says_that_it_starts_from_nothing():
    with pytest.warns(InputWarning, match="starts from nothing"):
        assert find_weights(None) is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "not a safetensors file"),
        (b"PK\x03\x04 a pickle of PyTorch's", "not a safetensors file"),
        (safetensors.numpy.save({"other": np.ones(3)}), "not a ResNet-18"),
        (safetensors.numpy.save(narrow_resnet() | {"layer3.0.conv2.weight": np.ones(3)}), "not a ResNet-18"),
    ],
    ids=["missing", "another format", "no such names", "another shape"],
)
def test_other_weights_are_refused_before_any_patient_is_read(tmp_path, content, cause):
    if content:
        (tmp_path / "weights").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        train([None], Settings(weights=tmp_path / "weights"))
