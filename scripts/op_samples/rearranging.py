"""Padding, scatters, sorting, running products and special functions."""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.special
import torch

from .gather import take
from .table import (
    INF,
    NAN,
    POSITIVE,
    Row,
    bools,
    case,
    cplx,
    given,
    in_torch,
    ints,
    kinked,
    real,
    sized_by_data,
    special,
)


def moved(op: str, function: Any, *cases: Any) -> Row:
    """For a NumPy function that only moves the elements of its first input: it says where each comes from."""

    def differentiable(x: Any, *more: Any, **attrs: Any) -> Any:
        places = function(np.arange(1, x.numel() + 1).reshape(x.shape), *(y.numpy() for y in more), **attrs)
        return torch.cat([x.new_zeros(1), x.flatten()])[torch.tensor(places.copy())]

    return Row(op, function, differentiable, cases, exact=True)


def pad(x: Any, before: Any, after: Any, mode: Any = "constant", value: Any = 0) -> Any:
    widths = list(zip(before, after))
    return np.pad(x, widths, constant_values=value) if mode == "constant" else np.pad(x, widths, mode)


def gather_nd(x: Any, indices: Any, batch_axes: int = 0) -> Any:
    if batch_axes:
        return torch.stack([gather_nd(row, at, batch_axes - 1) for row, at in zip(x, indices)])
    return x[tuple(indices.movedim(-1, 0))]


def scattered(gather: Any) -> Any:
    def function(x: Any, indices: Any, updates: Any, how: str = "update", **attrs: Any) -> Any:
        places = gather(torch.arange(x.numel()).reshape(x.shape), indices, **attrs)
        places, updates, y = places.flatten(), updates.expand(places.shape).flatten(), x.flatten()
        if how in ("min", "max"):
            return y.scatter_reduce(0, places, updates, f"a{how}").reshape(x.shape)
        for place, update in zip(places, updates):
            y = y.index_put((place,), update if how == "update" else getattr(torch, how)(y[place], update))
        return y.reshape(x.shape)

    return function


def put_extreme(x: Any, values: Any, indices: Any, largest: bool) -> Any:
    return scattered(take)(x, indices, values, "max" if largest else "min")


def along(x: Any, indices: Any, axis: int) -> Any:
    return torch.take_along_dim(x, indices % x.shape[axis], axis)


def segments(x: Any, ids: Any, count: int, how: str) -> Any:
    empty = x.new_full(x.shape[ids.ndim :], how == "prod")
    return torch.stack([getattr(torch, how)(x[ids == i], 0) if (ids == i).any() else empty for i in range(count)])


def sort(x: Any, axis: int = -1, descending: bool = False) -> Any:
    return x.sort(dim=axis, descending=descending, stable=True)


def median(x: Any, axes: Any = None, keepdims: bool = False) -> Any:
    return x.quantile(0.5, axes and axes[0], keepdims)


def unique(x: Any) -> Any:
    _, first, inverse, counts = np.unique(x.numpy(force=True), True, True, True)
    return x.flatten()[first], *map(torch.tensor, (first, inverse, counts))


def linear_scan(a: Any, b: Any) -> Any:
    ys = [b[..., 0]]
    for i in range(1, b.shape[-1]):
        ys.append(a[..., i] * ys[-1] + b[..., i])
    return torch.stack(ys, -1)


def cumprod(x: Any, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Any:
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = torch.cat([torch.ones_like(x.narrow(axis, 0, 1)), x.narrow(axis, 0, x.shape[axis] - 1)], axis)
    return x.cumprod(axis).flip(axis) if reverse else x.cumprod(axis)


def clip_by_norm(x: Any, limit: float, axes: Any = None) -> Any:
    return x * (limit / torch.linalg.vector_norm(x, dim=axes, keepdim=True)).clamp(max=1)


def sinc(x: Any, order: int = 0) -> Any:
    """It is the integral of cos(pi x t) for t from 0 to 1, which Gauss's rule gives to rounding."""
    nodes, weights = map(torch.tensor, np.polynomial.legendre.leggauss(40))
    t = (nodes + 1) * math.pi / 2
    return (t**order * (x[..., None] * t + order * math.pi / 2).cos()) @ weights / 2


def polygamma(x: Any, order: int = 0) -> Any:
    """PyTorch's own is less exact than SciPy's, so this sums the series up to where its expansion takes over."""
    far = x + 200
    terms = [(-1) ** (order + 1) * math.factorial(order) / (x + k) ** (order + 1) for k in range(200)]
    return torch.polygamma(order, far) + torch.stack(terms).sum(0)


WAYS = ("update", "add", "sub", "mul", "div", "min", "max")
TWICE = ints([2, 0, 2, -1])

ROWS = [
    moved(
        "pad",
        pad,
        *(
            case(real(2, 3), before=[1, 4], after=[0, 2], mode=mode)
            for mode in ("constant", "reflect", "symmetric", "edge", "wrap")
        ),
        case(real(0), before=[1], after=[1]),
        case(real(2), before=[0], after=[0], mode="edge"),
        special(ints([1, 2]), before=[1], after=[2], value=7),
    ),
    *sized_by_data(
        moved("pad_by", lambda x, widths, mode: np.pad(x, widths, mode), case(real(3), ints([[1, 2]]), mode="reflect")),
        moved("repeat_by", np.repeat, case(real(2, 3), ints([2, 0, 1]), axis=1), case(real(2), ints(2), axis=0)),
        in_torch(
            "unique", unique, case(ints([[3, 1], [3, 2]])), case(real(3)), case(ints([])), special(given([NAN, 1, NAN]))
        ),
    ),
    moved(
        "moveaxis",
        np.moveaxis,
        case(real(2, 3, 2), source=0, destination=-1),
        case(real(1, 2, 3), source=2, destination=1),
    ),
    moved("roll", np.roll, case(real(2, 3), shift=-4, axis=1), case(real(0), shift=1, axis=0)),
    moved("repeat", lambda x, count, axis: np.repeat(x, count, axis), case(real(2, 2), count=2, axis=-2)),
    *(
        moved(
            op,
            lambda x, offset=0, op=op: getattr(np, op)(x, offset),
            case(real(2, 3), offset=1),
            case(real(3, 2)),
            case(real(3, 3), offset=-1),
        )
        for op in ("tril", "triu", "diag")
    ),
    moved("diag", lambda x, offset: np.diag(x, offset), case(real(2), offset=-1)),
    in_torch("diag_embed", torch.diag_embed, case(real(2, 2), offset=1), case(cplx(2))),
    in_torch(
        "meshgrid",
        lambda *x, matrix_order=False: torch.meshgrid(x, indexing="ij" if matrix_order else "xy"),
        case(real(2), real(3), real(1)),
        case(real(2), real(3), matrix_order=True),
    ),
    in_torch(
        "take_along_axis",
        along,
        case(real(2, 3), ints([[2, 2], [-1, 0]]), axis=1),
        case(real(2, 3), ints([[1]]), axis=0),
    ),
    in_torch(
        "gather_nd",
        gather_nd,
        case(real(2, 3, 2), ints([[1, 2], [0, -1]])),
        case(real(2, 3), ints([[2], [0]]), batch_axes=1),
    ),
    in_torch(
        "scatter",
        scattered(take),
        *(case(real(3, 2), TWICE, real(4, 2, within=POSITIVE), how=how) for how in WAYS),
        case(real(2, 3), ints(1), real(), axis=1),
        kinked(given([2, 3, 4]), TWICE, given([0, 5, 0, 7]), how="mul"),
    ),
    in_torch(
        "scatter_along_axis",
        scattered(along),
        *(case(real(2, 3), ints([[2, 2], [0, 1]]), real(2, 2), axis=1, how=how) for how in ("update", "mul", "max")),
    ),
    in_torch(
        "scatter_nd",
        scattered(gather_nd),
        *(case(real(2, 2, 2), ints([[1, 0], [1, 0]]), real(2, 2), how=how) for how in ("update", "add", "mul", "min")),
    ),
    in_torch(
        "put_extreme",
        put_extreme,
        *(case(real(3, 2), real(4, 2), TWICE, largest=largest) for largest in (True, False)),
        kinked(given([1, 2, 3]), given([3, 0, 3, 1]), TWICE, largest=True),
    ),
    *(
        in_torch(
            f"segment_{how.removeprefix('a')}",
            partial(segments, how=how),
            case(real(4, 2), ints([2, 0, 2, 2]), count=4),
            case(real(2, 2), ints([[1, 0], [1, 1]]), count=2),
        )
        for how in ("sum", "mean", "prod", "amin", "amax")
    ),
    Row(
        "one_hot",
        lambda i, classes, axis=-1, dtype="float32": np.moveaxis(np.eye(classes, dtype=dtype)[i], -1, axis),
        None,
        [case(ints([[2, 0]]), classes=3), case(ints([1, 0, 1]), classes=2, axis=0, dtype="int8")],
    ),
    in_torch(
        "sort",
        lambda x, **how: sort(x, **how)[0],
        case(real(2, 4)),
        case(real(3, 2), axis=0, descending=True),
        special(given([NAN, INF, -INF, 0])),
    ),
    in_torch(
        "argsort",
        lambda x, **how: sort(x, **how)[1],
        case(ints([[2, -1, 2, 0]])),
        case(ints([1, 2, 1, 2]), descending=True),
        case(real(0)),
    ),
    in_torch("rank_rows", lambda x, count: sort(x)[1][..., :count], case(real(2, 4), count=2)),
    in_torch(
        "topk",
        lambda x, k, axis=-1, largest=True: tuple(x.topk(k, axis, largest)),
        case(real(2, 4), k=2),
        case(real(3, 2), k=3, axis=0, largest=False),
        case(real(2), k=0),
    ),
    in_torch(
        "median",
        median,
        case(real(2, 3)),
        case(real(3, 2), axes=[0], keepdims=True),
        special(given([[1, NAN, 2], [3, 1, 2]]), axes=[1]),
    ),
    in_torch(
        "searchsorted",
        torch.searchsorted,
        *(case(ints([1, 3, 3, 5]), ints([[3, 0], [6, 4]]), right=right) for right in (False, True)),
        case(ints([[1, 3], [2, 4]]), ints([[2], [5]])),
    ),
    in_torch("linear_scan", linear_scan, case(real(2, 3), real(2, 3)), case(cplx(3), cplx(3))),
    in_torch(
        "cumprod",
        cumprod,
        case(real(3, 2)),
        case(real(2, 3), axis=1, exclusive=True, reverse=True),
        case(given([2, 0, 3, 0, 5])),
        case(cplx(3)),
        case(ints([2, -3, 4], "int8")),
    ),
    in_torch("merge_add", lambda *x: sum(x), case(real(2, 2), real(2), real()), case(real(2))),
    in_torch(
        "merge_max",
        lambda *x: torch.stack(torch.broadcast_tensors(*x)).amax(0),
        case(real(2, 2), real(2), real(2, 2)),
        kinked(given([1, 2]), given([1, 0]), given([1, 2])),
    ),
    in_torch("clip_by_norm", clip_by_norm, case(real(2, 3), limit=1.0), case(real(4, 2), limit=1.5, axes=[1])),
    Row("erfc", scipy.special.erfc, torch.erfc, [case(real(4)), special(given([10, -INF, NAN]))], epsilons=256),
    Row(
        "lgamma",
        scipy.special.gammaln,
        torch.lgamma,
        [case(real(4, within=POSITIVE)), case(real(2, within=(-1.8, -1.2)))],
    ),
    in_torch(
        "polygamma",
        polygamma,
        *(case(real(3, within=POSITIVE), order=order) for order in (0, 1, 2)),
        case(real(2, within=(-1.8, -1.2))),
        case(real(2, within=(-20.8, -20.2)), order=1),
        epsilons=256,
    ),
    in_torch(
        "sinc",
        sinc,
        *(case(real(6), order=order) for order in (0, 1)),
        case(given([0, 1e-9, 3])),
        case(given([0, 0.5]), order=2),
        epsilons=256,
    ),
    in_torch("require", lambda holds: holds.all(), case(bools([1, 1]))),
]
