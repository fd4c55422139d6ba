"""The steps that gradient rules are made of."""

from typing import Any

import numpy as np
import torch

from .table import INF, NAN, POSITIVE, Array, Row, case, cplx, given, in_torch, kinked, real, special

PAIRS = [case(real(2, 2), real(2, 2)), case(real(2, 1), real(3)), case(real(0, 2), real())]
TAILS = [special(given([0, 1, 1, 1, 2]), given([NAN, 30, -30, INF, 0]))]


def guarded_multiply(g: Array, slope: Array, first: Array) -> Any:
    return np.where((g == 0) | ((first == 0) & ~(np.isfinite(g) & np.isfinite(slope))), 0, g * slope)


def chain_ratio(a: Array, b: Array, c: Array) -> Any:
    wide = np.promote_types(a.dtype, "float64")
    return np.where(a == 0, 0, a.astype(wide) * b / c).astype(a.dtype)


def cumprod_gradient(g: Any, x: Any) -> Any:
    """The definition: g[j] times every factor up to j but the i-th, summed over j from i on."""
    count = x.shape[-1]

    def term(i: int, j: int) -> Any:
        return g[..., j] * x[..., [k for k in range(j + 1) if k != i]].prod(-1)

    return torch.stack([torch.stack([term(i, j) for j in range(i, count)]).sum(0) for i in range(count)], -1)


def norm2_gradient(a: Any, x: Any, length: Any, axes: Any = None) -> Any:
    return a * x / length


ROWS = [
    Row(
        "guarded_multiply",
        guarded_multiply,
        lambda g, slope, _: g * slope,
        [
            case(real(2, 1), real(3), real(3)),
            case(cplx(2), cplx(2), cplx(2)),
            kinked(given([0, 1.5]), given([2, -0.5]), given([0, 0])),
            special(given([[[0]], [[2]], [[INF]]]), given([[0], [3], [INF], [NAN]]), given([0, 1])),
        ],
        either_zero=True,
    ),
    Row(
        "chain_ratio",
        chain_ratio,
        lambda a, b, c: a * b / c,
        [
            case(real(2, 1), real(3), real(3, within=POSITIVE)),
            case(cplx(2), cplx(2), cplx(2)),
            special(given([0, 0, 1, 1]), given([NAN, 1, 0, 1]), given([1, 0, 0, 0])),
            special(
                given([1e-30, 1e30, 1e30, 1e-30], "float32"),
                given([1e30, 1e-30, 1e30, 1e-30], "float32"),
                given([1e-30, 1e30, 1e30, 1e-30], "float32"),
            ),
        ],
        either_zero=True,
    ),
    Row(
        "tanh_step",
        lambda g, x: np.where(g == 0, 0, g / np.cosh(x) ** 2),
        lambda g, x: g / torch.cosh(x) ** 2,
        PAIRS + TAILS,
        either_zero=True,
    ),
    Row(
        "sigmoid_step",
        lambda g, x: np.where(g == 0, 0, g / (2 * np.cosh(x / 2)) ** 2),
        lambda g, x: g / (2 * torch.cosh(x / 2)) ** 2,
        PAIRS + TAILS,
        either_zero=True,
    ),
    in_torch(
        "pow_step",
        lambda g, a, b: g * b * a ** (b - 1),
        case(real(2, 1), real(3, within=POSITIVE), real(3)),
        case(cplx(2), cplx(2), cplx(2)),
    ),
    in_torch("hypot_slope", lambda a, b: a / torch.hypot(a, b), *PAIRS),
    in_torch(
        "norm2_gradient",
        norm2_gradient,
        case(real(2, 1), real(2, 3), real(2, 1, within=POSITIVE), axes=[1]),
        case(cplx(), cplx(3), cplx()),
    ),
    in_torch("cumprod_gradient", cumprod_gradient, case(real(2, 4), real(2, 4)), case(cplx(3), cplx(3))),
]
