"""Ops that give another layout of the same memory."""

from typing import Any

import numpy as np
import torch

from .table import Function, Row, case, cplx, exact, ints, real


def moved(function: Function) -> Function:
    """A NumPy function that only moves elements, on tensors: it is applied to their positions."""

    def move(x: torch.Tensor, **attrs: Any) -> torch.Tensor:
        positions = np.array(function(np.arange(x.numel()).reshape(tuple(x.shape)), **attrs))
        return x.flatten()[torch.tensor(positions)]

    return move


def view(op: str, function: Function, *cases: Any) -> Row:
    return Row(op, function, moved(function), cases)


def axis_of(axes: int | list[int] | None) -> Any:
    return tuple(axes) if isinstance(axes, list) else axes


def block(x: Any, begin: list[int], size: list[int]) -> Any:
    return x[tuple(slice(b, None if n == -1 else b + n) for b, n in zip(begin, size, strict=True))]


def strided_slice(x: Any, begin: list[int], end: list[int], strides: list[int] | None = None, **masks: int) -> Any:
    def entry(i: int) -> Any:
        def has(mask: str) -> bool:
            return bool(masks.get(f"{mask}_mask", 0) >> i & 1)

        if has("ellipsis"):
            return ...
        if has("new_axis"):
            return None
        if has("shrink_axis"):
            return begin[i]
        return slice(None if has("begin") else begin[i], None if has("end") else end[i], strides[i] if strides else 1)

    return x[tuple(map(entry, range(len(begin))))]


WHOLE = ints([[1, 2, 3], [4, 5, 6]], "int16")
STRIDED = [
    case(real(3, 4), begin=[1, 0], end=[3, -1]),
    case(real(3, 4), begin=[-1, 9], end=[-9, 0], strides=[-1, -2]),
    case(real(3, 4), begin=[2, 1], end=[1, 2], strides=[-1, 2], begin_mask=2, end_mask=3),
    case(real(2, 2, 3), begin=[0, 0, -1], end=[0, 0, 0], new_axis_mask=1, ellipsis_mask=2, shrink_axis_mask=4),
    case(cplx(3), begin=[1], end=[0], shrink_axis_mask=1),
    case(real(3, 2), begin=[2], end=[1]),
    case(real(), begin=[], end=[]),
    case(WHOLE, begin=[0, 0], end=[2**63 - 1, 3], strides=[2**63 - 1, 2]),
    case(WHOLE, begin=[2**63 - 1], end=[-(2**63)], strides=[-(2**63)]),
]

ROWS = exact(
    view(
        "reshape",
        lambda x, shape: x.reshape(shape),
        case(real(2, 3), shape=[3, 2]),
        case(real(2, 3, 2), shape=[-1, 4]),
        case(real(), shape=[1, 1]),
        case(cplx(1), shape=[]),
        case(real(0, 3), shape=[2, -1]),
        case(WHOLE, shape=[6]),
    ),
    view(
        "transpose",
        np.transpose,
        case(real(2, 3)),
        case(real(2, 3, 2)),
        case(cplx(2)),
        case(real()),
        case(real(0, 2)),
        case(WHOLE),
    ),
    view(
        "permute",
        np.transpose,
        case(real(2, 3, 2), axes=[1, 2, 0]),
        case(cplx(1, 2), axes=[-1, 0]),
        case(real(), axes=[]),
        case(real(0, 2), axes=[1, 0]),
    ),
    view(
        "swapaxes",
        lambda x, axis1=-2, axis2=-1: x.swapaxes(axis1, axis2),
        case(real(2, 3)),
        case(real(2, 1, 3), axis1=0, axis2=-1),
        case(WHOLE, axis1=1, axis2=1),
        case(real(0, 2)),
    ),
    view(
        "expand_dims",
        lambda x, axes: np.expand_dims(x, axis_of(axes)),
        case(real(2, 3), axes=1),
        case(real(2), axes=[-1, 0]),
        case(cplx(), axes=0),
        case(real(0), axes=[]),
    ),
    view(
        "squeeze",
        lambda x, axes=None: x.squeeze(axis_of(axes)),
        case(real(1, 3, 1)),
        case(real(1, 2, 1), axes=-1),
        case(cplx(1, 1), axes=[0, 1]),
        case(real(0, 1)),
        case(real()),
    ),
    view(
        "broadcast_to",
        lambda x, shape: np.broadcast_to(x, shape),
        case(real(3), shape=[2, 3]),
        case(real(2, 1), shape=[2, 2, 2]),
        case(cplx(), shape=[2]),
        case(real(1), shape=[0]),
        case(WHOLE, shape=[2, 3]),
    ),
    view(
        "flip",
        lambda x, axes=None: np.flip(x, axis_of(axes)),
        case(real(2, 3)),
        case(real(2, 3), axes=-1),
        case(real(2, 2, 2), axes=[0, 2]),
        case(cplx()),
        case(real(0, 2)),
        case(WHOLE, axes=[]),
    ),
    view(
        "diagonal",
        np.diagonal,
        case(real(3, 3)),
        case(real(2, 4), offset=1),
        case(cplx(3, 2), offset=-1),
        case(real(2, 2, 3), offset=-1, axis1=-1, axis2=0),
        case(WHOLE, offset=5),
        case(WHOLE, offset=-5),
        case(real(0, 2)),
    ),
    view(
        "slice",
        block,
        case(real(3, 4), begin=[1, 1], size=[2, 2]),
        case(cplx(2, 3), begin=[0, 1], size=[1, -1]),
        case(WHOLE, begin=[2, 0], size=[-1, 3]),
        case(real(), begin=[], size=[]),
    ),
    view("strided_slice", strided_slice, *STRIDED),
    view("index", strided_slice, *STRIDED),
)
