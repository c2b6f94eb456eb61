"""Choosing what ADMM splits off, so that as many of its steps as possible are closed form."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from operator import and_
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsct.core.implicit import without_derivatives
from jaxsct.inverse.arrays import energy, ratio, times
from jaxsct.inverse.operators.base import Mask, Operator, Product
from jaxsct.inverse.operators.diagonal import Diagonal, add_forms
from jaxsct.inverse.operators.nufft import Nufft
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.potentials.base import Pointwise, Term
from jaxsct.inverse.solvers.linear_steps import DiagonalSolve, IterativeSolve, MatrixSolve
from jaxsct.inverse.solvers.misfit import Misfit, Quadratic

_SHARE = 0.3
_SAMPLES_SHARE = 0.1
_ORDERLY_SWEEPS = 48

Update = Callable[[Array, Float[Array, " terms"], Array], Array]
"""`update(rhs, penalties, previous x)` solves (AᴴA + Σ penaltyᵢ LᵢᴴLᵢ) x = rhs."""


class Splitting(eqx.Module):
    """A problem as ADMM sees it: the terms to split, and the data, unless they are among those."""

    terms: tuple[Term, ...]
    update: Update
    penalties: Float[Array, " terms"]
    data: Quadratic | None = None
    origins: tuple[Array, ...] | None = None
    """Each term's operator at the origin of the data."""
    bound: Float[Array, ""] | None = None
    """Set if `update` takes bound · I for the first term's Gram operator; the excess acts at the last x."""
    by_change: bool = False
    """Whether to solve for the change of x, whose rounding errors stay small between unequal penalties."""

    @property
    def convex(self) -> bool | Array:
        return functools.reduce(and_, (term.potential.convex for term in self.terms))

    def for_loop(self, stepwise: bool) -> "Splitting":
        """Without derivatives, or with those of every step, down to the steps of CG."""
        return self._with_cg(lambda _: True) if stepwise else without_derivatives(self)

    def after(self, sweeps: Array) -> "Splitting":
        """Later on, CG's step lengths depend chaotically on the data, though they hardly matter any more."""
        return self._with_cg(lambda stepwise: stepwise and sweeps < _ORDERLY_SWEEPS)

    def _with_cg(self, stepwise: Callable[[Any], Any]) -> "Splitting":
        def is_cg(node: Any) -> bool:
            return isinstance(node, IterativeSolve)

        def changed(node: Any) -> Any:
            return dataclasses.replace(node, stepwise=stepwise(node.stepwise)) if is_cg(node) else node

        return jax.tree.map(changed, self, is_leaf=is_cg)

    def penalties_near(self, x: Array) -> Float[Array, " terms"]:
        """For a convex prior, about its slope over the mean size of Lx, where balancing would end."""
        penalties = []
        for term, usual in zip(self.terms, self.penalties, strict=True):
            potential, secant = term.potential, jnp.zeros(())
            if isinstance(potential, Pointwise) and potential.convex is not False:
                magnitude = potential.magnitude(term.operator(x))
                secant = 0.7 * ratio(term.value(x), jnp.sum(magnitude) * jnp.mean(magnitude))
            penalties.append(
                jnp.where(potential.convex & (secant > 0), jnp.minimum(secant, 300 * usual), usual)
            )
        return jnp.array(penalties)

    def linear_step(
        self, splits: Sequence[Array], targets: Sequence[Array], penalties: Array, previous: Array
    ) -> Array:
        """The new x, from each term's split u and the target u + α/μ of which that is the prox."""
        shifts = [t - u for u, t in zip(splits, targets, strict=True)]
        origins = [term.operator(previous) for term in self.terms] if self.by_change else self.origins
        if origins is not None:
            splits = [u - origin for u, origin in zip(splits, origins, strict=True)]
        if self.bound is not None:
            splits = [splits[0] - self.terms[0].operator(previous), *splits[1:]]
        parts = zip(self.terms, splits, shifts, penalties, strict=True)
        pull = jnp.asarray(sum(times(term.operator.adjoint(u - shift), mu) for term, u, shift, mu in parts))
        if self.bound is not None:
            pull += times(previous, penalties[0] * self.bound)
        if self.by_change:
            return previous + self.update(pull, penalties, jnp.zeros_like(previous))
        if self.data is None:
            return self.update(pull, penalties, previous)
        x = self.update(self.data.back_projection + pull, penalties, previous)
        return x if self.data.origin is None else x + self.data.origin

    def objective(self, x: Array, splits: Sequence[Array], multipliers: Sequence[Array]) -> Float[Array, ""]:
        """With each potential at its split, where it is exactly sparse or feasible."""
        total = 0.0 if self.data is None else self.data.value(x)
        for term, u, alpha in zip(self.terms, splits, multipliers, strict=True):
            potential = term.potential
            # The multiplier is the potential's gradient, which spares the misfit two transforms.
            total += potential.data.value(u, alpha) if isinstance(potential, Misfit) else potential.value(u)
        return jnp.asarray(total)


class WithData(eqx.Module):
    """A solver for any sum of Gram operators, of which the first, AᴴA, has the factor 1."""

    solve: Update

    def __call__(self, rhs: Array, penalties: Array, previous: Array) -> Array:
        return self.solve(rhs, jnp.concatenate([jnp.ones(1, penalties.dtype), penalties]), previous)


def split(
    operator: Operator,
    y: Any,
    terms: Sequence[Term],
    update: Update | None,
    steps: int,
    *,
    factorise: bool = True,
) -> Splitting:
    """In order of preference: the caller's update, a direct solve, splitting off the data, or CG."""
    back = operator.adjoint(y)
    operators = (operator, *(term.operator for term in terms))
    forms = tuple(each.gram_form(back) for each in operators)
    penalties = _first_penalties(forms)[1:]
    if update is not None:
        return Splitting(tuple(terms), update, penalties, Quadratic(operator, y))
    if factorise and (direct := _direct_solve(operator, forms)) is not None:
        origin = jax.lax.stop_gradient(WithData(direct)(back, 1e-3 * penalties, back))
        origins = tuple(term.operator(origin) for term in terms)
        return Splitting(tuple(terms), WithData(direct), penalties, Quadratic(operator, y, origin), origins)
    return (
        _split_data(operator, y, back, terms, forms[1:])
        or _split_samples(operator, y, back, terms, forms[1:], penalties)
        or split(operator, y, terms, WithData(IterativeSolve(operators, forms, steps)), steps)
    )


def split_all(terms: Sequence[Term], like: Array, steps: int) -> Splitting:
    """For an objective that has only terms, of which the first holds the data. `like` is a rough x."""
    operators = tuple(term.operator for term in terms)
    forms = tuple(operator.gram_form(like) for operator in operators)
    direct = _direct_solve(operators[0], forms)
    update = IterativeSolve(operators, forms, steps) if direct is None else direct
    # Nothing ties the penalties to the data's units here, but the curvature of the priors does.
    curvature = ratio(sum(term.value(like) for term in terms), energy(operators[0](like)))
    penalties = _first_penalties(forms) * jnp.where(curvature > 0, 30 * curvature, 1)
    return Splitting(tuple(terms), update, penalties, by_change=True)


def _direct_solve(first: Operator, forms: Sequence[Diagonal]) -> Update | None:
    if add_forms(forms, [1.0] * len(forms)).exact:
        return DiagonalSolve(tuple(forms))
    if isinstance(first, Matrix) and all(form.exact and form.values.size == 1 for form in forms[1:]):
        return MatrixSolve(first, forms[1:])
    return None


def _split_data(
    operator: Operator, y: Any, like: Array, terms: Sequence[Term], forms: Sequence[Diagonal]
) -> Splitting | None:
    """Write A = BC and split off v = Cx, if both halves are then direct.

    In parallel MRI v is the coil images; in deconvolution, the blurred image beyond the frame.
    """
    for position in range(len(operator.factors), 0, -1):
        outer, rest = Product(operator.factors).cut(position)
        outer_form = outer.gram_form(jax.eval_shape(lambda x, rest=rest: rest(x), like))
        all_forms = (rest.gram_form(like), *forms)
        if outer_form.exact and DiagonalSolve.suits(all_forms):
            data = Term(rest, Misfit(Quadratic(outer, y), outer_form))
            penalties = _first_penalties(all_forms) * jnp.mean(outer_form.values)
            penalties = penalties.at[0].set(_SHARE * jnp.max(outer_form.values))
            return Splitting((data, *terms), DiagonalSolve(all_forms), penalties)
    return None


def _split_samples(
    operator: Operator, y: Any, like: Array, terms: Sequence[Term], forms: Sequence[Diagonal], usual: Array
) -> Splitting | None:
    """Split off the samples of a non-Cartesian scan, levelled by their density (Ong et al., 2020).

    Their Gram operator is then close to a projection, so its bound can stand in for it in the linear step.
    A sweep takes one transform each way and no inner iteration.
    """
    sampling, rest = Product(operator.factors).cut(1)
    if not (isinstance(sampling, Nufft) and (inner := rest.gram_form(like)).exact):
        return None
    levelling, bound = sampling.levelling(), jnp.max(inner.values)
    if not DiagonalSolve.suits(all_forms := (Diagonal(bound), *forms)):
        return None
    back = Mask(ratio(1.0, levelling))
    data = Term(Mask(levelling) @ operator, Misfit(Quadratic(back, y), Diagonal(back.weights**2)))
    penalties = jnp.append(_SAMPLES_SHARE / jnp.max(levelling) ** 2, usual)
    return Splitting((data, *terms), DiagonalSolve(all_forms), penalties, bound=bound)


def _first_penalties(forms: Sequence[Diagonal]) -> Float[Array, " terms"]:
    """Each operator starts with a set share of the first one's gain, whatever its units."""
    gains = jnp.array([jnp.mean(form.values) for form in forms])
    return _SHARE * jnp.where(gains[0] * gains > 0, ratio(gains[0], gains), 1)
