"""Ops that join, cut and repeat arrays."""

from typing import Any

import numpy as np
import torch

from .table import Function, Row, bools, case, cplx, exact, ints, real


def of_list(function: Function) -> Function:
    return lambda *arrays, axis=0: function(arrays, axis)


def splitter(function: Function) -> Function:
    def split(x: Any, count: int | None = None, positions: list[int] | None = None, axis: int = 0) -> Any:
        return function(x, count or positions or [], axis)

    return split


ROWS = exact(
    Row(
        "concat",
        of_list(np.concatenate),
        of_list(torch.cat),
        [
            case(real(2, 3), real(1, 3)),
            case(real(2, 1), real(2, 0), real(2, 2), axis=-1),
            case(real(2)),
            case(*[real(1)] * 6),
            case(real(2, 1, 2), real(2, 2, 2), axis=1),
            case(cplx(2), real(1)),
            case(real(0, 2), real(0, 1), axis=1),
            case(ints([-1], "int8"), ints([200], "uint8"), bools([True])),
        ],
    ),
    Row(
        "stack",
        of_list(np.stack),
        of_list(torch.stack),
        [
            case(real(3), real(3)),
            case(real(2, 2), real(2, 2), axis=1),
            case(real(2), real(2), real(2), axis=-1),
            case(cplx(), cplx()),
            case(real(0), real(0)),
            case(ints([1, 2])),
        ],
    ),
    Row(
        "split",
        splitter(np.split),
        splitter(torch.tensor_split),
        [
            case(real(6), count=3),
            case(real(2, 4), count=2, axis=-1),
            case(real(5, 2), positions=[1, 3]),
            case(cplx(3), positions=[0, -1, 7]),
            case(real(0, 2), count=2),
            case(ints([1, 2]), positions=[]),
        ],
    ),
    Row(
        "tile",
        lambda x, repeats: np.tile(x, repeats),
        lambda x, repeats: torch.tile(x, repeats),
        [
            case(real(2, 2), repeats=[2, 3]),
            case(real(2, 2), repeats=[2]),
            case(cplx(2), repeats=[2, 1]),
            case(real(), repeats=[3]),
            case(real(2), repeats=[0]),
            case(real(0, 2), repeats=[2, 2]),
            case(bools([True, False]), repeats=[]),
        ],
    ),
)
