"""Compound Poisson noise, a random train of impulses, and distributions for their amplitudes."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Inexact, PRNGKeyArray, ScalarLike

from jaxsct.core.checks import check_range, parameter, real_array
from jaxsct.core.draws import fine_uniform, ordinary_key
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.noises.base import Law, Noise, Shape, Step, as_shape
from jaxsct.levy.noises.stable import Gaussian

MAX_IMPULSES = 2 * 10**9


class CompoundPoisson(Noise):
    """Compound Poisson white noise: impulses at random places, `rate` in a unit cell on average.

    Its exponent is rate (E exp(j omega A) - 1). The `amplitude` A is standard normal by default. It may be
    any `Law`, and so the unit cell of any noise.
    """

    rate: Float[Array, ""]
    amplitude: Law

    def __init__(self, rate: ScalarLike = 1.0, amplitude: Law | None = None) -> None:
        if not isinstance(amplitude, Law | None):
            raise InputError(f"amplitude must be a Law, such as Gaussian(sd) or Uniform(), not {amplitude!r}")
        self.rate, self.amplitude = parameter("rate", rate), Gaussian() if amplitude is None else amplitude

    def exponent(self, omega: ArrayLike) -> Inexact[Array, "..."]:
        return -self.rate * self.amplitude.deficit(real_array(omega))

    @property
    def activity(self) -> ScalarLike:
        return self.rate * (1 - self.amplitude.atom())

    @property
    def mean(self) -> Float[Array, ""]:
        return self.rate * self.amplitude.mean

    @property
    def variance(self) -> Float[Array, ""]:
        return self.rate * (self.amplitude.variance + self.amplitude.mean**2)

    @property
    def tail_index(self) -> ScalarLike:
        return self.amplitude.tail_index

    @property
    def has_density(self) -> bool:
        return self.amplitude.has_density

    @property
    def is_sharp(self) -> bool:
        return self.amplitude.is_sharp

    def check_size(self, shape: tuple[int, ...], step: ScalarLike) -> None:
        if is_concrete(self.rate, step):
            count = float(self.rate) * float(np.asarray(step)) * math.prod(shape)
            check_range("the number of impulses (rate times size)", count, 0, MAX_IMPULSES, "[]")

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...], step: Step) -> Float[Array, "..."]:
        """Draw the impulses, not the cells: a sparse noise then costs next to nothing, and is exact.

        Their number is that of a unit Poisson process's arrivals before the time `expected`. Only its lag
        behind the mean is carried, which float32 holds at counts where `jax.random.poisson` loses precision.
        """
        cells = math.prod(shape)
        batch, expected = min(max(cells, 64), 2**14), self.rate * step * cells
        ours = isinstance(self.amplitude, Noise | Uniform | Discrete)

        def time_left(state: tuple[Array, ...]) -> Float[Array, ""]:
            index, lag, _ = state
            return jnp.where(expected <= MAX_IMPULSES, expected - index * float(batch) - lag, 0)

        def add_batch(state: tuple[Array, ...]) -> tuple[Array, ...]:
            index, lag, noise = state
            wait_key, place_key, amplitude_key = jax.random.split(jax.random.fold_in(key, index), 3)
            amplitude_key = amplitude_key if ours else ordinary_key(amplitude_key)
            arrivals = jnp.cumsum(-jnp.log1p(-fine_uniform(wait_key, (batch,))[0]))
            amplitudes = jnp.where(
                arrivals < time_left(state), self.amplitude.sample(amplitude_key, batch), 0
            )
            places = jax.random.randint(place_key, (batch,), 0, cells)
            return index + 1, lag + (arrivals[-1] - batch), noise.at[places].add(amplitudes)

        empty = jnp.full(cells, jnp.where(expected <= MAX_IMPULSES, 0, jnp.nan), float)
        start = jnp.int32(0), jnp.zeros(()), empty
        return jax.lax.while_loop(lambda state: time_left(state) > 0, add_batch, start)[2].reshape(shape)


class Uniform(Law):
    """The distribution of amplitudes spread evenly between `low` and `high`."""

    low: Float[Array, ""]
    high: Float[Array, ""]

    def __init__(self, low: ScalarLike = -1.0, high: ScalarLike = 1.0) -> None:
        self.low, self.high = parameter("low", low, -math.inf), parameter("high", high, -math.inf)
        check_range("high - low", self.high - self.low)

    def characteristic(self, omega: ArrayLike) -> Complex[Array, "..."]:
        omega = real_array(omega)
        return jnp.exp(1j * omega * self.mean) * jnp.sinc(omega * (self.high - self.low) / (2 * jnp.pi))

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Float[Array, "..."]:
        return jax.random.uniform(key, as_shape(shape), minval=self.low, maxval=self.high)

    @property
    def mean(self) -> Float[Array, ""]:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Float[Array, ""]:
        return (self.high - self.low) ** 2 / 12


class Discrete(Law):
    """Amplitudes drawn from a list, equally likely by default. `Discrete([1])` counts the impulses."""

    values: Float[Array, " values"]
    probabilities: Float[Array, " values"]

    def __init__(
        self, values: ArrayLike | list[float], weights: ArrayLike | list[float] | None = None
    ) -> None:
        self.values = real_array(values).ravel()
        weights = jnp.ones_like(self.values) if weights is None else real_array(weights).ravel()
        if not 0 < len(weights) == len(self.values):
            raise InputError(
                f"each value needs one weight, but there are {len(self.values)} and {len(weights)}"
            )
        check_range("values", self.values, -math.inf)
        check_range("weights", weights, ends="[)")
        check_range("the sum of the weights", weights.sum())
        self.probabilities = weights / weights.sum()

    def characteristic(self, omega: ArrayLike) -> Complex[Array, "..."]:
        return jnp.sum(self.probabilities * jnp.exp(1j * real_array(omega)[..., None] * self.values), axis=-1)

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Float[Array, "..."]:
        return jax.random.choice(key, self.values, as_shape(shape), p=self.probabilities)

    def atom(self) -> Float[Array, ""]:
        return jnp.sum(self.probabilities, where=self.values == 0)

    @property
    def mean(self) -> Float[Array, ""]:
        return jnp.sum(self.probabilities * self.values)

    @property
    def variance(self) -> Float[Array, ""]:
        return jnp.sum(self.probabilities * (self.values - self.mean) ** 2)

    @property
    def has_density(self) -> bool:
        return False
