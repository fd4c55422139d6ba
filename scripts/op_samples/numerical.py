"""Statistics, sampled functions, functions of general matrices and distribution functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.special
import scipy.stats
import torch

from .linear_algebra import SQUARE, matrix
from .table import INF, NAN, POSITIVE, Array, Case, Function, Row, bools, case, cplx, given, ints, near, real, special

FRACTION = (0.1, 0.9)


def over_axes(function: Function) -> Function:
    def reduce(*inputs: Any, axes: Any = None, **attrs: Any) -> Any:
        return function(*inputs, axis=None if axes is None else tuple(axes), **attrs)

    return reduce


def of_each(function: Function) -> Function:
    """For a function of SciPy that takes neither batches nor empty matrices."""

    def batched(*inputs: Array) -> Array:
        if inputs[0].ndim > 2:
            return np.stack([batched(*each) for each in zip(*inputs, strict=True)])
        return np.asarray(function(*inputs)) if inputs[0].size else inputs[0]

    return batched


def eig(a: Array) -> tuple[Array, Array]:
    """In order, with each vector's first entry of at least 0.618 of its largest real and positive."""
    values, vectors = (x.astype(complex) for x in np.linalg.eig(a))
    order = np.argsort(values, axis=-1)
    vectors = np.take_along_axis(vectors, order[..., None, :], -1)
    large = abs(vectors) >= 0.618 * abs(vectors).max(-2, keepdims=True)
    leading = np.take_along_axis(vectors, large.argmax(-2, keepdims=True), -2)
    return np.take_along_axis(values, order, -1), vectors * abs(leading) / leading


def factorable(a: Array, positive_definite: bool = False) -> Any:
    if positive_definite:
        return np.linalg.eigvalsh((a + a.conj().swapaxes(-1, -2)) / 2)[..., 0] > 0
    return np.linalg.matrix_rank(a) == a.shape[-1]


def erfcx(x: Array, order: int = 0) -> Any:
    y = scipy.special.erfcx(x)
    return 2 * x * y - 2 / np.sqrt(np.pi) if order == 1 else y


def elementwise(op: str, forward: Function, gradient: Function | None, *cases: Case, epsilons: int = 16) -> Row:
    return Row(op, forward, gradient, cases, either_zero=True, epsilons=epsilons)


def with_slopes(forward: Function, *slopes: Callable[..., Any]) -> Function:
    """A function of tensors for one that PyTorch cannot differentiate, from its partial derivatives."""

    def differentiable(*inputs: Any) -> Any:
        plain = [x.numpy(force=True) for x in inputs]
        changes = (torch.tensor(slope(*plain)) * (x - x.detach()) for x, slope in zip(inputs, slopes, strict=True))
        return torch.tensor(forward(*plain)) + sum(changes)

    return differentiable


def by_parameter(density: Function, score: Function) -> Function:
    """The derivative of a distribution function by a parameter is the integral of density times score."""

    def slope(*inputs: float) -> Any:
        *parameters, x = inputs

        def integrand(t: float) -> Any:
            return density(t, *parameters) * score(t, *parameters)

        return scipy.integrate.quad(integrand, 0, x, epsabs=1e-14, epsrel=1e-13, limit=200)[0]

    return np.vectorize(slope)


psi = scipy.special.digamma
gamma_density, beta_density = scipy.stats.gamma.pdf, scipy.stats.beta.pdf
gamma_by_a = by_parameter(gamma_density, lambda t, a: np.log(t) - psi(a))
beta_by_a = by_parameter(beta_density, lambda t, a, b: np.log(t) - psi(a) + psi(a + b))
beta_by_b = by_parameter(beta_density, lambda t, a, b: np.log1p(-t) - psi(b) + psi(a + b))


def by_p(a: Array, p: Array) -> Any:
    return 1 / gamma_density(scipy.special.gammaincinv(a, p), a)


def sylvester_in_torch(a: Any, b: Any, c: Any) -> Any:
    """As one linear system for the elements."""
    if a.ndim > 2:
        return torch.stack([sylvester_in_torch(*each) for each in zip(a, b, c, strict=True)])
    system = torch.kron(a, torch.eye(len(b))) + torch.kron(torch.eye(len(a)), b.mT.contiguous())
    return torch.linalg.solve(system, c.flatten()).reshape(c.shape)


def through_eigenvalues(function: Function) -> Function:
    def of_matrix(a: Any) -> Any:
        values, vectors = torch.linalg.eig(a)
        y = vectors * function(values)[..., None, :] @ torch.linalg.inv(vectors)
        return y if a.is_complex() else y.real

    return of_matrix


def polar_in_torch(a: Any) -> Any:
    u, _, vh = torch.linalg.svd(a, full_matrices=False)
    return u @ vh


def eig_in_torch(a: Any) -> Any:
    values, vectors = torch.linalg.eig(a)
    order = torch.tensor(np.argsort(values.numpy(force=True), axis=-1))
    vectors = vectors.take_along_dim(order[..., None, :], -1)
    large = vectors.abs() >= 0.618 * vectors.abs().amax(-2, keepdim=True)
    return values.take_along_dim(order, -1), vectors / vectors.gather(-2, large.int().argmax(-2, keepdim=True)).sgn()


def quantile_in_torch(x: Any, q: Any, axes: Any = None, keepdims: bool = False) -> Any:
    return torch.quantile(x, q, axes and axes[0], keepdim=keepdims)


TURNING = near([[1, -2, 0.3], [1.5, 0.8, 0.2], [0.1, 0.4, 3]])
JORDAN = given([[4, 1, 0], [0, 4, 1], [0, 0, 4]])
KNOTS = near([-1.5, -0.5, 0.5, 1.5])
GAPS = given([[1, NAN, 3], [NAN, NAN, NAN]])
TAILS = given([-INF, -40, -26, -5, -1e-9, 0, 0.3, 1.99, 2.01, 7, 30, 1e8, INF, NAN])

ROWS = [
    Row(
        "vecdot",
        np.vecdot,
        lambda a, b, axis=-1: torch.linalg.vecdot(a, b, dim=axis),
        [
            case(real(2, 3), real(3)),
            case(cplx(2, 2), cplx(2, 1), axis=0),
            case(ints([1, 2], "int8"), ints([3, 4], "int8")),
        ],
    ),
    Row(
        "kron",
        np.kron,
        torch.kron,
        [
            case(real(2, 2), real(1, 3)),
            case(real(2), real(2, 2)),
            case(real(), real()),
            case(ints([1, 2]), ints([3, 4])),
        ],
    ),
    Row(
        "vector_norm",
        over_axes(np.linalg.vector_norm),
        lambda x, axes=None, keepdims=False, ord=2: torch.linalg.vector_norm(x, ord, axes, keepdims),
        [
            case(real(2, 3)),
            *(case(real(2, 3), axes=[1], ord=p) for p in (0.0, 1.0, 3.0, 0.5, -2.0, INF, -INF)),
            case(cplx(2, 2), axes=[0], keepdims=True, ord=1.5),
            special(given([[0, 0], [INF, 1], [NAN, 1], [0, 2]]), axes=[1], ord=3.0),
            special(given([[0, 0], [INF, 1], [NAN, 1], [0, 2]]), axes=[1], ord=-1.0),
        ],
    ),
    Row(
        "count_nonzero",
        over_axes(np.count_nonzero),
        None,
        [case(ints([[0, 1], [2, 3]])), case(real(2, 2), axes=[0], keepdims=True), special(given([0, -0.0, NAN, 1]))],
    ),
    Row(
        "nansum",
        over_axes(np.nansum),
        over_axes(torch.nansum),
        [case(real(2, 3)), case(real(2, 3), axes=[1], keepdims=True), case(ints([1, 2])), special(GAPS, axes=[1])],
    ),
    Row(
        "nanmean",
        over_axes(np.nanmean),
        over_axes(torch.nanmean),
        [case(real(2, 3)), case(real(2, 3), axes=[0]), case(ints([1, 2])), special(GAPS, axes=[1])],
    ),
    Row(
        "quantile",
        over_axes(np.quantile),
        quantile_in_torch,
        [
            case(real(5), near(0.37)),
            case(real(3, 2), near([0.2, 0.8]), axes=[0], keepdims=True),
            case(real(1), near(0.3)),
            special(given([[[4, 1], [3, 2]], [[7, 5], [NAN, 6]]]), given([0, 0.5, 1]), axes=[0, 2]),
            special(ints([3, 1, 2, 7]), given([[0.5], [1]])),
        ],
    ),
    Row(
        "cov",
        lambda x, rowvar=True, correction=1: np.cov(x, rowvar=rowvar, ddof=int(correction)),
        lambda x, rowvar=True, correction=1: torch.cov(x if rowvar else x.T, correction=int(correction)),
        [case(real(2, 4)), case(real(4)), case(real(3, 2), rowvar=False, correction=0.0), case(cplx(2, 3))],
    ),
    Row(
        "histogram",
        lambda weights, x, edges: np.histogram(x, edges, weights=weights)[0],
        None,
        [
            case(real(5), near([-2, -1, 0, 0.2, 1]), KNOTS),
            case(ints([[1, 1], [1, 1]]), ints([[0, 1], [2, 3]]), ints([0, 1, 2])),
            special(ints([1] * 6), given([NAN, -INF, INF, 0, 1, 0.5]), given([0, 0.5, 1])),
        ],
    ),
    Row(
        "bincount",
        lambda weights, x, minlength=0: np.bincount(x, weights, minlength).astype(weights.dtype),
        None,
        [case(real(4), ints([3, 0, 3, 1])), case(ints([1, 1]), ints([1, 1], "uint8"), minlength=4)],
        sized_by_data=True,
    ),
    Row(
        "diff",
        np.diff,
        lambda x, n=1, axis=-1: torch.diff(x, n, axis),
        [
            case(real(2, 3)),
            case(real(4, 2), n=2, axis=0),
            case(real(2), n=0),
            case(ints([1, 2]), n=5),
            case(ints([3, 1], "uint8")),
            case(bools([0, 1, 1])),
        ],
    ),
    Row(
        "trapezoid",
        np.trapezoid,
        lambda *inputs, axis=-1, **attrs: torch.trapezoid(*inputs, dim=axis, **attrs),
        [
            case(real(2, 3)),
            case(real(3, 2), dx=0.5, axis=0),
            case(real(3, 2), real(3), axis=0),
            case(real(2, 3), real(2, 3)),
            case(ints([1, 2, 4])),
        ],
    ),
    Row(
        "interp",
        np.interp,
        None,
        [
            case(near([[-2, -1], [0.2, 2]]), KNOTS, real(4)),
            case(near([-2, 1, 2]), KNOTS, real(4), left=7.0, right=8.0),
            case(near([-1, 1]), near([0]), real(1)),
            special(given([NAN, -INF, 0, 1, 1.5, 2, 3, INF]), given([0, 1, 1, 2, 3, 3]), given([5, 6, 7, 8, 9, 10])),
            special(given([0, 0.5, 1]), given([0, 1]), given([2, INF])),
        ],
    ),
    Row(
        "convolve_vectors",
        np.convolve,
        None,
        [
            *(case(real(m), real(n), mode=mode) for m, n in ((5, 4), (3, 4)) for mode in ("full", "same", "valid")),
            case(cplx(2), cplx(1)),
            case(ints([1, 2, 3]), ints([4, 5])),
        ],
    ),
    Row(
        "polyval",
        np.polyval,
        None,
        [case(real(3), real(2, 2)), case(real(0), real(2)), case(cplx(2), cplx()), case(ints([1, 0, 2]), ints([3]))],
    ),
    *(
        Row(op, getattr(np.fft, op), None, [case(real(2, 3)), case(real(5, 2), axes=[0]), case(real(0))], exact=True)
        for op in ("fftshift", "ifftshift")
    ),
    Row(
        "solve_sylvester",
        of_each(scipy.linalg.solve_sylvester),
        sylvester_in_torch,
        [
            case(TURNING, matrix(2, 2), real(3, 2)),
            case(matrix(2, 2, 2), matrix(2, 1, 1), real(2, 2, 1)),
            case(matrix(2, 2, imaginary=True), matrix(2, 2, imaginary=True), cplx(2, 2)),
        ],
        epsilons=64,
    ),
    Row(
        "factorable",
        factorable,
        None,
        [
            case(matrix(2, 2, 2)),
            case(near([[[2, 1], [1, 2]], [[1, 2], [2, 1]]]), positive_definite=True),
            special(given([[[1, 2], [2, 4]], [[0, 1], [1, 0]]])),
        ],
    ),
    *(
        Row(
            op,
            of_each(getattr(scipy.linalg, op)),
            through_eigenvalues(function),
            [*SQUARE, case(TURNING), special(JORDAN), special(given([[-4, 1], [0, 9]], "complex128"))],
            either_zero=True,
            epsilons=128,
        )
        for op, function in (("sqrtm", torch.sqrt), ("logm", torch.log))
    ),
    Row(
        "polar_factor",
        of_each(lambda a: scipy.linalg.polar(a)[0]),
        polar_in_torch,
        [*SQUARE[:3], case(matrix(3, 2)), case(matrix(2, 3, imaginary=True))],
        epsilons=64,
    ),
    Row("eig", eig, eig_in_torch, [*SQUARE[:3], case(TURNING)], epsilons=128),
    Row(
        "matrix_power",
        np.linalg.matrix_power,
        torch.linalg.matrix_power,
        [
            *(case(matrix(2, 2, 2), n=n) for n in (0, 1, 5, -2)),
            case(ints([[1, 1], [1, 0]]), n=70),
            case(ints([[1, 1], [1, 0]]), n=-1),
        ],
    ),
    Row(
        "matrix_rank",
        np.linalg.matrix_rank,
        None,
        [case(matrix(2, 3, 2)), case(matrix(3, 3), rtol=0.5), special(given([[[1, 2], [2, 4]], [[0, 0], [0, 0]]]))],
    ),
    elementwise(
        "erfinv",
        scipy.special.erfinv,
        torch.erfinv,
        case(real(4, within=(-0.9, 0.9))),
        special(given([-2, -1, -1 + 1e-15, -1e-300, 0, 1e-7, 0.49, 0.51, 0.999, 1, NAN])),
    ),
    elementwise(
        "erfcx",
        erfcx,
        lambda x, order=0: 2 * x * torch.special.erfcx(x) - 2 / np.sqrt(np.pi) if order else torch.special.erfcx(x),
        case(real(4, within=(-1, 4))),
        case(real(4, within=(-1, 4)), order=1),
        special(TAILS),
    ),
    elementwise("ndtr", scipy.special.ndtr, torch.special.ndtr, case(real(4)), special(TAILS), epsilons=1024),
    elementwise(
        "log_ndtr", scipy.special.log_ndtr, torch.special.log_ndtr, case(real(4)), special(TAILS), epsilons=1024
    ),
    elementwise(
        "ndtri",
        scipy.special.ndtri,
        torch.special.ndtri,
        case(real(4, within=FRACTION)),
        special(given([-1, 0, 1e-300, 1e-9, 0.5, 1 - 1e-9, 1, 2, NAN])),
    ),
    elementwise(
        "i0",
        lambda x, order=0: (scipy.special.i1 if order else scipy.special.i0)(x),
        lambda x, order=0: (torch.special.i1 if order else torch.special.i0)(x),
        *(
            kind(x, order=n)
            for n in (0, 1)
            for kind, x in ((case, real(4)), (special, given([-700, -9, 0, 1e-9, 40, NAN])))
        ),
    ),
    elementwise(
        "xlogy",
        scipy.special.xlogy,
        torch.xlogy,
        case(real(2, 2), real(2, within=POSITIVE)),
        special(given([[0], [2], [NAN]]), given([-1, 0, 1, INF, NAN])),
    ),
    elementwise(
        "cbrt",
        np.cbrt,
        lambda x: x.sign() * x.abs() ** (1 / 3),
        case(real(3, within=POSITIVE)),
        case(real(2, within=(-2.5, -0.4))),
        special(TAILS),
    ),
    elementwise(
        "gammainc",
        scipy.special.gammainc,
        with_slopes(scipy.special.gammainc, gamma_by_a, lambda a, x: gamma_density(x, a)),
        case(real(2, 1, within=(1, 3)), real(3, within=(0.4, 6))),
        special(given([[-1], [0], [1e-9], [0.5], [7], [90], [INF], [NAN]]), given([-1, 0, 1e-3, 1, 8, 100, 1e30, INF])),
        special(given([1e4, 1e4, 1e6]), given([9950, 10100, 1e6])),
        epsilons=8192,
    ),
    elementwise(
        "gammaincinv",
        scipy.special.gammaincinv,
        with_slopes(
            scipy.special.gammaincinv, lambda a, p: -gamma_by_a(a, scipy.special.gammaincinv(a, p)) * by_p(a, p), by_p
        ),
        case(real(2, 1, within=(1, 3)), real(3, within=FRACTION)),
        special(given([[1e-3], [0.2], [1], [30], [1e5]]), given([-1, 0, 1e-200, 1e-9, 0.5, 0.9, 1 - 1e-13, 1, NAN])),
        epsilons=4096,
    ),
    elementwise(
        "betainc",
        scipy.special.betainc,
        with_slopes(scipy.special.betainc, beta_by_a, beta_by_b, lambda a, b, x: beta_density(x, a, b)),
        case(real(2, 1, within=(1, 3)), real(3, within=(1, 3)), real(3, within=FRACTION)),
        special(
            given([[[-1]], [[1e-3]], [[2]], [[300]]]), given([[0.5], [3], [200]]), given([-1, 0, 0.3, 0.6, 1, NAN])
        ),
        epsilons=1024,
    ),
    Row(
        "poisson_quantile",
        lambda rate, p: scipy.stats.poisson.ppf(p, rate).astype("int64"),
        None,
        [
            case(near([0.3, 2]), near([0.3, 0.76])),
            special(
                given([[1e-3], [5], [63], [64], [300], [1e6]]),
                given([1e-15, 1e-5, *np.linspace(0.01, 0.99, 30), 1 - 1e-9]),
            ),
        ],
    ),
]
