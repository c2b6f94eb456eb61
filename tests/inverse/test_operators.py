import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
import scipy.fft
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from jaxsct import InputError
from jaxsct import inverse as inv
from jaxsct.inverse.arrays import by_rows

RANDOM = np.random.default_rng(0)
ODD = (7, 10)


def noise(shape, random=RANDOM):
    return (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(np.complex64)


def trajectory(shape, count=40):
    return (RANDOM.uniform(-0.5, 0.5, (count, len(shape))) * shape).astype(np.float32)


MASK = RANDOM.random(ODD) < 0.5
# Name: the operator, the shape of its input, and whether its Gram operator has an exact diagonal form.
CASES = {
    "matrix": (lambda: inv.Matrix(noise((5, 7))), (7,), False),
    "masked fft": (lambda: inv.Mask(MASK) @ inv.Fourier(), ODD, True),
    "lines in 3-D": (lambda: inv.Mask(MASK[:5, :1]) @ inv.Fourier(), (3, 5, 4), True),
    "real image": (lambda: inv.Mask(MASK) @ inv.Fourier() @ inv.Real(), ODD, True),
    "coils": (lambda: inv.Fourier(2) @ inv.Coils(noise((3, *ODD))), ODD, True),
    "sense": (lambda: inv.Mask(MASK) @ inv.Fourier(2) @ inv.Coils(noise((3, *ODD))), ODD, False),
    "mask a frame": (lambda: inv.Mask(MASK[:, None]) @ inv.Fourier(2), (7, 3, 10), False),
    "nufft": (
        lambda: inv.Nufft(trajectory((5, 6), 25), (5, 6), RANDOM.random(25)) @ inv.Coils(noise((3, 5, 6))),
        (5, 6),
        False,
    ),
    "two sets": (lambda: inv.Fourier(2) @ inv.MapSets(noise((2, 3, *ODD))), (2, *ODD), False),
    "orthogonal sets": (lambda: inv.MapSets(np.eye(2, 3)[..., None] * noise((2, 3, 5)), True), (2, 5), True),
    "nufft a frame": (
        lambda: inv.NufftSeries(trajectory((5, 6), 24).reshape(3, 8, 2), (5, 6)),
        (2, 3, 5, 6),
        False,
    ),
    "gradient along two": (lambda: inv.Gradient(axes=(0, -1)), (3, 5, 4), True),
    "wavelet along one": (lambda: inv.Wavelet("haar", 2, axes=1, spins=2), (3, 5, 4), True),
    "convolution": (lambda: inv.Convolution(noise((3, 4)), ODD), ODD, True),
    "zero boundary": (lambda: inv.Convolution(noise((3, 4)), ODD, periodic=False), ODD, False),
    "gradient": (inv.Gradient, (3, 5, 4), True),
    "reflecting gradient": (lambda: inv.Gradient(2, periodic=False), (3, 5, 4), True),
    "laplacian": (lambda: inv.Laplacian(periodic=False), (9,), True),
    "fractional": (lambda: inv.FractionalLaplacian(0.7), ODD, True),
    "masked dct": (lambda: inv.Mask(MASK) @ inv.Dct(), ODD, True),
    "wavelet": (lambda: inv.Wavelet("db2", 2), (3, 5, 6), True),
    "spun wavelet": (lambda: inv.Wavelet("haar", 2, spins=3), ODD, True),
    "synthesis": (lambda: inv.Mask(MASK) @ inv.Wavelet("haar", 1).H, ODD, False),
    "scaled scan": (lambda: 2 * (inv.Mask(MASK) @ inv.Fourier()), ODD, True),
    "stack": (lambda: inv.Stack((2 - 1j) * inv.Identity(), np.float32(3) * inv.Gradient()), ODD, True),
}


@pytest.mark.parametrize("name", CASES)
def test_adjoint_gram_and_diagonal_form_agree(name):
    build, shape, exact = CASES[name]
    operator, x = build(), noise(shape).real if name == "real image" else noise(shape)
    y = jax.tree.map(lambda out: noise(out.shape), jax.eval_shape(lambda x: operator(x), x))

    @eqx.filter_jit
    def apply(operator):
        form = operator.gram_form(x)
        return (
            operator(x),
            operator.adjoint(y),
            operator.adjoint(operator(x)),
            operator.gram(x),
            form,
            form(x),
        )

    image, back, twice, gram, form, by_form = apply(operator)
    forward = sum(np.vdot(a, b) for a, b in zip(jax.tree.leaves(image), jax.tree.leaves(y), strict=True))
    assert np.vdot(x, back) == pytest.approx(forward.real if name == "real image" else forward, rel=1e-4)
    np.testing.assert_allclose(gram, twice, atol=1e-4 * np.abs(twice).max())
    assert form.exact == exact
    if exact:
        np.testing.assert_allclose(by_form, twice, atol=1e-4 * np.abs(twice).max())


def direct_sum(points, x):
    positions = (np.indices(x.shape).reshape(x.ndim, -1).T - np.floor_divide(x.shape, 2)) / x.shape
    return np.exp(-2j * np.pi * points @ positions.T) @ x.ravel() / np.sqrt(x.size)


@pytest.mark.parametrize(("shape", "accuracy"), [((9,), 1e-5), (ODD, 5e-4), ((5, 4, 3), 1e-5)])
def test_nufft_matches_the_direct_sum(shape, accuracy):
    points, x = trajectory(shape), noise(shape)

    @jax.jit
    def apply(points, x):
        operator = inv.Nufft(points, shape, accuracy=accuracy)
        return operator(x), operator.adjoint(operator(x))

    (ours, back), exact = apply(points, x), direct_sum(points, x)
    assert np.linalg.norm(ours - exact) < 3 * accuracy * np.linalg.norm(exact)
    assert np.vdot(x, back) == pytest.approx(np.vdot(ours, ours), rel=1e-4)


def test_nufft_has_the_direct_sums_gradient_where_samples_meet_the_kernels_edge(float64):
    points, x = inv.radial_trajectory(24, 8).astype(float), noise((24, 24)).astype(complex)
    weights = noise(points.shape[:-1])
    gradient = jax.jit(jax.grad(lambda k: jnp.vdot(weights, inv.Nufft(k, x.shape)(x)).real))(points)
    ramps = -2j * np.pi * (np.indices(x.shape) - 12) / 24
    exact = np.stack([(weights.conj() * direct_sum(points, ramp * x)).real for ramp in ramps], -1)
    assert np.linalg.norm(gradient - exact) < 3e-5 * np.linalg.norm(exact)


def test_every_coil_sees_every_frame_even_if_they_are_equally_many():
    maps, frames = noise((4, *ODD)), noise((4, *ODD))
    seen = inv.Coils(maps)(frames)
    np.testing.assert_allclose(seen, np.einsum("cij,fij->cfij", maps, frames), atol=1e-5)
    np.testing.assert_allclose(
        inv.Coils(maps).adjoint(seen), np.sum(np.abs(maps) ** 2, 0) * frames, atol=1e-4
    )


def test_fft_is_centred_at_odd_and_even_sizes():
    x = noise(ODD)
    grid = np.indices(ODD).reshape(2, -1).T - np.floor_divide(ODD, 2)
    np.testing.assert_allclose(jax.jit(inv.Fourier())(x).ravel(), direct_sum(grid, x), atol=1e-5)


def test_density_compensation_is_the_area_of_each_radial_sample():
    points = inv.radial_trajectory(32, 60)
    radius = np.linalg.norm(points, axis=-1)
    middle = (radius > 3) & (radius < 12)
    area = radius * np.pi / 60 * 0.5
    found = np.asarray(inv.density_compensation(points, (32, 32)))
    np.testing.assert_allclose(found[middle], area[middle], rtol=0.03)


def test_rows_in_blocks_are_the_rows_at_once(monkeypatch):
    monkeypatch.setattr("jaxsct.inverse.arrays.block_size", lambda size, _: size // 4)
    x = RANDOM.random((10, 100, 100), np.float32)
    seen = []

    def reverse(rows):
        seen.append(len(rows))
        return rows[:, ::-1]

    np.testing.assert_array_equal(jax.jit(lambda x: by_rows(reverse, x))(x), x[:, ::-1])
    assert seen == [2]


@pytest.mark.parametrize(("name", "shape"), [("haar", (16,)), ("db4", (16, 24)), ("db3", (4, 8, 4))])
@pytest.mark.filterwarnings("ignore:Level value")
def test_wavelets_match_pywavelets(name, shape):
    x, operator = noise(shape).real, inv.Wavelet(name, 2)
    expected, where = pywt.coeffs_to_array(pywt.wavedecn(x, name, "periodization", 2))
    ours, back = jax.jit(lambda x: (operator(x), operator.adjoint(operator(x))))(x)
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    np.testing.assert_allclose(back, x, atol=1e-5)
    blocks = [where[0], *(block for level in where[1:] for block in level.values())]
    assert [np.unique(operator.bands(shape)[block]).tolist() for block in blocks] == [
        [i] for i in range(len(blocks))
    ]


@pytest.mark.parametrize(("periodic", "mode"), [(True, "wrap"), (False, "constant")])
def test_convolution_matches_scipy(periodic, mode):
    x, kernel = noise(ODD).real, noise((3, 4)).real
    blurred = jax.jit(lambda x: inv.Convolution(kernel, ODD, periodic)(x))(x)
    np.testing.assert_allclose(blurred, scipy.ndimage.convolve(x, kernel, mode=mode), atol=1e-5)


def test_a_complex_kernel_has_the_same_gram_operator_on_a_real_image():
    blur, x = inv.Convolution(noise((3, 4)), ODD), noise(ODD).real
    np.testing.assert_allclose(*jax.jit(lambda x: (blur.gram(x), blur.adjoint(blur(x))))(x), atol=1e-3)


def test_dct_and_laplacians_match_scipy():
    x = noise(ODD).real
    operators = inv.Dct(), inv.Laplacian(), inv.FractionalLaplacian(2.0, periodic=False)
    dct, laplacian, fractional = jax.jit(lambda x: [operator(x) for operator in operators])(x)
    np.testing.assert_allclose(dct, scipy.fft.dctn(x, norm="ortho"), atol=1e-5)
    np.testing.assert_allclose(laplacian, scipy.ndimage.laplace(x, mode="wrap"), atol=1e-5)
    np.testing.assert_allclose(fractional, -scipy.ndimage.laplace(x, mode="reflect"), atol=1e-4)


@given(st.integers(16, 60), st.integers(16, 60), st.floats(1, 8), st.integers(0, 99))
def test_variable_density_has_its_rate_and_a_full_centre(rows, columns, acceleration, seed):
    mask = inv.variable_density_mask((rows, columns), acceleration, centre=4, seed=seed)
    assert mask.sum() == round(rows * columns / acceleration)
    assert mask[rows // 2 - 2 : rows // 2 + 2, columns // 2 - 2 : columns // 2 + 2].all()


@given(st.integers(4, 30), st.integers(4, 30), st.integers(1, 20))
def test_radial_lines_are_symmetric_about_the_centre(half_rows, half_columns, lines):
    mask = inv.radial_mask((2 * half_rows + 1, 2 * half_columns + 1), lines)
    assert mask[:, half_columns].all()
    assert np.array_equal(mask, mask[::-1, ::-1])


def test_spiral_covers_the_disk_at_the_nyquist_rate():
    points = inv.spiral_trajectory(32, 4).reshape(-1, 2)
    probes = RANDOM.uniform(-10, 10, (200, 2))
    assert np.linalg.norm(points, axis=1).max() <= 16
    assert np.linalg.norm(probes[:, None] - points, axis=-1).min(1).max() < 0.6


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: inv.Wavelet("bior2.2"), "not an orthogonal wavelet"),
        (lambda: inv.Nufft(np.zeros((5, 3)), ODD), "last axis"),
        (lambda: inv.Nufft(np.zeros((5, 3)), (2000,) * 3), "too large"),
        (
            lambda: inv.Nufft(trajectory((5, 6), 25), (5, 6), np.ones(25))(jnp.ones((6, 5))),
            "is for the shape",
        ),
        (lambda: inv.Convolution(np.ones((9, 9)), ODD), "does not fit"),
        (lambda: inv.Matrix(np.ones((2, 3))).adjoint(jnp.ones(3)), "2 rows"),
        (lambda: inv.variable_density_mask((32, 32), 8), "too high"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_chosen_axes_are_those_of_numpy_and_pywavelets():
    x = noise((8, 3, 12)).real
    operators = inv.Gradient(axes=(2, 0)), (wavelet := inv.Wavelet("db2", 2, axes=(0, 2)))
    differences, coefficients = jax.jit(lambda x: [each(x) for each in operators])(x)
    np.testing.assert_allclose(differences, [np.roll(x, -1, axis) - x for axis in (2, 0)], atol=1e-6)
    with pytest.warns(UserWarning, match="too high"):
        bands = pywt.wavedecn(x, "db2", "periodization", 2, axes=(0, 2))
    np.testing.assert_allclose(coefficients, pywt.coeffs_to_array(bands, axes=(0, 2))[0], atol=1e-5)
    assert np.array_equal(np.argwhere(wavelet.bands(x.shape) == 0).max(axis=0), [1, 0, 2])
    with pytest.raises(InputError, match="not different axes"):
        inv.Gradient(axes=(0, -3))(x)
