"""What every linear operator can do, and the three ways to combine them."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import transposed
from jaxsct.inverse.arrays import squared
from jaxsct.inverse.operators.diagonal import Diagonal, add_forms


class Operator(eqx.Module):
    """A linear map. A subclass needs only `__call__`; the other methods make solvers faster."""

    __array_ufunc__ = None  # so that a NumPy scalar times an operator reaches `__rmul__`

    @abc.abstractmethod
    def __call__(self, x: Array, /) -> Any: ...

    def adjoint(self, y: Any, /) -> Array:
        """Aᴴy. By default JAX transposes the call, on an x of the operator's `shape`, or else of y's."""
        y = jax.tree.map(inexact, y)
        first = jax.tree.leaves(y)[0]
        like = jax.ShapeDtypeStruct(getattr(self, "shape", first.shape), jnp.result_type(*jax.tree.leaves(y)))
        advice = f"{type(self).__name__} needs an `adjoint`, or a field `shape` with the shape of its input"
        try:
            results = jax.tree.leaves(eqx.filter_eval_shape(self, like))
        except (TypeError, ValueError) as error:
            raise InputError(f"{advice}: it fails on {like.shape}") from error
        if (found := [each.shape for each in results]) != [each.shape for each in jax.tree.leaves(y)]:
            raise InputError(f"{advice}: from {like.shape} it gives {found[0]}, and y has {first.shape}")
        return transposed(self, jnp.zeros(like.shape, jnp.result_type(like, *results)), y)

    def gram(self, x: Array) -> Array:
        """AᴴAx."""
        return self.adjoint(self(x))

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        """The diagonal form of AᴴWA on arrays shaped `like`, given the `form` of W."""
        return Diagonal(jnp.mean(form.values), exact=False)

    def gram_form(self, like: Array) -> Diagonal:
        """The diagonal form of AᴴA on arrays shaped `like`."""
        return self.pull_back(Diagonal(1.0), like)

    @property
    def factors(self) -> tuple["Operator", ...]:
        """The operators whose product this is, outermost first."""
        return (self,)

    @property
    def H(self) -> "Operator":
        """The adjoint as an operator."""
        return Adjoint(self)

    def __matmul__(self, inner: "Operator") -> "Operator":
        return Product(self.factors + inner.factors) if isinstance(inner, Operator) else NotImplemented

    def __rmul__(self, factor: ArrayLike) -> "Operator":
        return self @ Mask(factor)

    __mul__ = __rmul__


class Identity(Operator):
    """The operator that changes nothing, for a prior or a constraint on x itself."""

    def __call__(self, x: Array) -> Array:
        return x

    def adjoint(self, y: Array) -> Array:
        return y

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        return form


class Mask(Operator):
    """Multiplication by `weights`, which broadcast: a sampling mask, or any real or complex window."""

    weights: Array = eqx.field(converter=inexact)

    def __call__(self, x: Array) -> Array:
        return self.weights * x

    def adjoint(self, y: Array) -> Array:
        return jnp.conj(self.weights) * y

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        return form.windowed(squared(self.weights))


class Adjoint(Operator):
    operator: Operator

    def __call__(self, x: Array) -> Array:
        return self.operator.adjoint(x)

    def adjoint(self, y: Array) -> Array:
        return self.operator(y)


class _Transposable(Operator):
    """An operator with an example of its input, so that JAX can transpose it whatever its result's shape."""

    operator: Operator
    like: Array

    def __call__(self, x: Array) -> Any:
        return self.operator(x)

    def adjoint(self, y: Any) -> Array:
        return transposed(self.operator, jnp.zeros_like(self.like), y)

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        return self.operator.pull_back(form, like)


def with_adjoint(operator: Operator, like: Array) -> Operator:
    """The same operator, of which no part needs a `shape` to have an adjoint on arrays such as `like`."""

    def lacks_adjoint(part: Any) -> bool:
        return isinstance(part, Operator) and type(part).adjoint is Operator.adjoint

    lacking = any(map(lacks_adjoint, jax.tree.leaves(operator, lacks_adjoint)))
    return _Transposable(operator, jax.lax.stop_gradient(like)) if lacking else operator


class Product(Operator):
    """`a @ b` applies b, then a."""

    operators: tuple[Operator, ...]

    @property
    def factors(self) -> tuple[Operator, ...]:
        return self.operators

    def __call__(self, x: Array) -> Any:
        for operator in reversed(self.operators):
            x = operator(x)
        return x

    def adjoint(self, y: Any) -> Array:
        for operator in self.operators:
            y = operator.adjoint(y)
        return y

    def gram(self, x: Array) -> Array:
        if (form := self.gram_form(x)).exact:
            return form(x.astype(jax.eval_shape(lambda x: self.adjoint(self(x)), x).dtype))
        outer, innermost = self.cut(-1)
        return innermost.adjoint(outer.gram(innermost(x)))

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        outer, innermost = self.cut(-1)
        return innermost.pull_back(outer.pull_back(form, jax.eval_shape(lambda x: innermost(x), like)), like)

    def cut(self, position: int) -> tuple[Operator, Operator]:
        """The products of the factors before `position`, and of the rest."""
        parts = self.operators[:position], self.operators[position:]
        outer, inner = (Product(part) if len(part) > 1 else part[0] if part else Identity() for part in parts)
        return outer, inner


class Stack(Operator):
    """Several measurements of one signal: x ↦ (Ax, Bx, ...). Its data are a tuple of arrays."""

    operators: tuple[Operator, ...]

    def __init__(self, *operators: Operator) -> None:
        self.operators = operators

    def __call__(self, x: Array) -> tuple[Any, ...]:
        return tuple(operator(x) for operator in self.operators)

    def adjoint(self, y: tuple[Any, ...]) -> Array:
        return jnp.asarray(sum(op.adjoint(part) for op, part in zip(self.operators, y, strict=True)))

    def gram(self, x: Array) -> Array:
        return jnp.asarray(sum(operator.gram(x) for operator in self.operators))

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        forms = [operator.pull_back(form, like) for operator in self.operators]
        return add_forms(forms, [1.0] * len(forms))
