"""Contractions, solvers, decompositions and Fourier transforms."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import linalg

from .table import Near, case, cplx, given, in_torch, ints, near, real, special


def matrix(*shape: int, imaginary: bool = False) -> Near:
    """Well conditioned, with singular values and pivots far apart."""
    rng = np.random.default_rng(shape)
    x = np.eye(shape[-2], shape[-1]) * (1.4 * np.arange(shape[-1], 0, -1)) + rng.uniform(-0.4, 0.4, shape)
    return near(np.round(x + 1j * rng.uniform(-0.4, 0.4, shape) if imaginary else x, 2))


def hermitian(a: Any) -> Any:
    return (a + a.mH) / 2


def solve_triangular(a: Any, b: Any, upper: bool = False, unit_diagonal: bool = False) -> Any:
    x = linalg.solve_triangular(a, b[:, None] if b.ndim == 1 else b, upper=upper, unitriangular=unit_diagonal)
    return x[..., 0] if b.ndim == 1 else x


def lu(a: Any) -> Any:
    p, lower, upper = linalg.lu(a)
    return p.real.argmax(-2), lower, upper


def qr(a: Any, full: bool = False) -> Any:
    q, r = linalg.qr(a, "complete" if full else "reduced")
    signs = r.diagonal(0, -2, -1).real.sign()
    return q * signs[..., None, :], r * signs[..., None]


def phases(vectors: Any) -> Any:
    """Of each column's first entry that is at least 0.618 of its largest."""
    large = vectors.abs() >= 0.618 * vectors.abs().amax(-2, keepdim=True)
    return vectors.gather(-2, large.int().argmax(-2, keepdim=True)).sgn()


def svd(a: Any) -> Any:
    u, s, vh = linalg.svd(a, full_matrices=False)
    return u / phases(u), s, vh * phases(u).mT


def eigh(a: Any) -> Any:
    values, vectors = linalg.eigh(hermitian(a))
    return values, vectors / phases(vectors)


def pinv(a: Any, rtol: Any = None) -> Any:
    if rtol is None:
        return linalg.pinv(a)
    u, s, vh = linalg.svd(a, full_matrices=False)
    return vh.mH * torch.where(s > rtol * s[0], 1 / s, 0) @ u.mH


def lstsq(a: Any, b: Any, rtol: Any = None) -> Any:
    """What rtol drops is decided among columns of length 1."""
    if rtol is None:
        return linalg.pinv(a) @ b
    lengths = linalg.vector_norm(a, dim=-2)
    u, s, vh = linalg.svd(a / lengths, full_matrices=False)
    kept = s > rtol * s[0]
    return linalg.pinv(s[kept, None] * vh[kept] * lengths) @ u[:, kept].mH @ b


def adjugate_derivative(a: Any, e: Any) -> Any:
    x = linalg.inv(a)
    trace = (x @ e).diagonal(0, -2, -1).sum(-1)
    return linalg.det(a)[..., None, None] * (trace[..., None, None] * x - x @ e @ x)


def fourier(x: Any, op: str, sizes: Any = None, axes: Any = None, norm: str = "backward") -> Any:
    return getattr(torch.fft, op)(x, sizes, axes, norm)


def dft(x: Any, inverse: bool = False, scale: float = 1) -> Any:
    return scale * (torch.fft.ifft(x, norm="forward") if inverse else torch.fft.fft(x))


NORMS = {"frobenius": "fro", "nuclear": "nuc", "spectral": 2, "one": 1, "infinity": np.inf}
SQUARE = [case(matrix(3, 3)), case(matrix(2, 2, 2)), case(matrix(2, 2, imaginary=True)), case(real(0, 0))]
ANY = [
    *SQUARE,
    case(matrix(3, 2)),
    case(matrix(2, 3)),
    case(matrix(3, 2, imaginary=True)),
    case(matrix(2, 3, imaginary=True)),
]
SWAPPED = near([[0.5, 3, 0.2], [0.3, 0.1, -2], [4, 0.6, 0.3]])
NEARLY_DEPENDENT = near([[2, 4.3, 0.1], [1, 1.6, -1], [-1, -2.4, 0.3], [0.2, 0.9, 2]])
SYSTEMS = [
    case(matrix(3, 3), real(3)),
    case(matrix(2, 2, 2), real(2, 3)),
    case(matrix(2, 2, imaginary=True), cplx(2, 2, 1)),
]
EINSUMS: list[tuple[str, list[tuple[int, ...]]]] = [
    ("ij,jk->ik", [(2, 3), (3, 2)]),
    ("...ij, ...j", [(2, 1, 2, 2), (2, 2)]),
    ("iji->j", [(2, 3, 2)]),
    ("ii->i", [(2, 2)]),
    ("ba", [(2, 3)]),
    ("i,j,ijk,k->", [(2,), (2,), (2, 2, 2), (2,)]),
    ("bi,bj->jbi", [(1, 2), (2, 2)]),
    ("ij,k->i", [(2, 2), (3,)]),
    ("ij,jk", [(2, 0), (0, 2)]),
]

ROWS = [
    in_torch(
        "einsum",
        lambda *x, subscripts: torch.einsum(subscripts, *x),
        *(case(*(real(*shape) for shape in shapes), subscripts=text) for text, shapes in EINSUMS),
        case(cplx(2), cplx(2), subscripts="i,i"),
    ),
    in_torch(
        "tensordot",
        lambda a, b, axes_of_a, axes_of_b: torch.tensordot(a, b, (axes_of_a, axes_of_b)),
        case(real(2, 3, 2), real(2, 1, 3), axes_of_a=[1, -1], axes_of_b=[2, 0]),
    ),
    in_torch("outer", torch.outer, case(real(2), real(3)), case(ints([1, 2]), ints([3]))),
    in_torch(
        "cross",
        lambda a, b, axis=-1: linalg.cross(a, b, dim=axis),
        case(real(2, 3), real(1, 3)),
        case(real(3, 1), real(3, 2), axis=0),
    ),
    in_torch("solve", linalg.solve, *SYSTEMS, case(SWAPPED, real(3, 1))),
    in_torch(
        "solve_triangular", solve_triangular, *SYSTEMS, case(matrix(3, 3), real(3, 2), upper=True, unit_diagonal=True)
    ),
    in_torch("inv", linalg.inv, *SQUARE),
    in_torch("adjugate", lambda a: linalg.det(a)[..., None, None] * linalg.inv(a), *SQUARE),
    in_torch(
        "adjugate_derivative",
        adjugate_derivative,
        case(matrix(4, 4), real(4, 4)),
        case(matrix(2, 2, 2), real(2, 2, 2)),
        case(matrix(3, 3, imaginary=True), cplx(3, 3)),
        epsilons=256,
    ),
    in_torch("det", linalg.det, *SQUARE, case(SWAPPED), special(given([[1, 2], [2, 4]]))),
    in_torch("slogdet", lambda a: tuple(linalg.slogdet(a)), *SQUARE, case(SWAPPED), special(given([[1, 2], [2, 4]]))),
    in_torch("cholesky", lambda a: linalg.cholesky(hermitian(a)), *SQUARE),
    in_torch("lu", lu, *ANY[:3], *ANY[4:], case(SWAPPED)),
    in_torch("qr", qr, *ANY, case(matrix(2, 3), full=True)),
    in_torch("svd", svd, *ANY[:3], *ANY[4:]),
    in_torch("eigh", eigh, *SQUARE[:3], case(matrix(3, 3, imaginary=True))),
    in_torch("pseudo_inverse", pinv, *ANY),
    in_torch("pinv", pinv, case(matrix(3, 2)), case(matrix(3, 3), rtol=0.5), special(given([[1, 2], [2, 4], [3, 6]]))),
    in_torch(
        "lstsq",
        lstsq,
        case(matrix(3, 2), real(3)),
        case(matrix(2, 2, 3), real(2, 2)),
        case(matrix(3, 2, imaginary=True), cplx(2, 3, 1)),
        case(matrix(2, 3, imaginary=True), cplx(2)),
        case(NEARLY_DEPENDENT, real(4), rtol=0.4),
    ),
    in_torch(
        "matrix_exp",
        linalg.matrix_exp,
        case(real(2, 2, 2)),
        case(matrix(3, 3)),
        case(cplx(2, 2)),
        case(real(0, 0)),
        epsilons=256,
    ),
    in_torch(
        "matrix_norm",
        lambda a, norm: linalg.matrix_norm(a, NORMS[norm]),
        *(case(matrix(2, 3, 2), norm=norm) for norm in NORMS),
    ),
    in_torch("trace", lambda a: a.diagonal(0, -2, -1).sum(-1), case(real(2, 2, 3))),
    in_torch(
        "real_dft",
        lambda x, scale=1.0: torch.fft.rfft(x) * scale,
        case(real(2, 6)),
        case(real(5), scale=0.25),
        case(real(2, 1)),
        epsilons=64,
    ),
    in_torch(
        "dft",
        dft,
        case(cplx(2, 3)),
        case(cplx(4), inverse=True, scale=0.25),
        case(cplx(1)),
        case(cplx(17)),
        epsilons=64,
    ),
    *(
        in_torch(
            op,
            partial(fourier, op=op),
            case(signal(2, 3)),
            case(signal(3, 2), sizes=[4], axes=[0], norm="ortho"),
            case(signal(2, 4), sizes=[3, 3], axes=[1, 0], norm="forward"),
        )
        for op, signal in (("fftn", real), ("ifftn", cplx), ("rfftn", real), ("irfftn", cplx))
    ),
]
