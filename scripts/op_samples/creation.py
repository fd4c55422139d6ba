"""Ops that make arrays from their attributes."""

from typing import Any

import numpy as np

from .table import INF, NAN, Row, case, cplx, ints, real, special


def arange(stop: float, start: float = 0, step: float = 1, dtype: str | None = None) -> Any:
    return np.arange(start, stop, step, dtype=dtype)


def eye(rows: int, columns: int | None = None, offset: int = 0, dtype: str = "float32") -> Any:
    return np.eye(rows, columns, offset, dtype)


ROWS = [
    Row(
        "full",
        lambda shape, value, dtype=None: np.full(shape, value, dtype),
        None,
        [
            case(shape=[2, 3], value=0.1),
            case(shape=[], value=7),
            case(shape=[0, 2], value=True),
            case(shape=[2], value=1 - 2j),
            case(shape=[2], value=2.7, dtype="int8"),
            case(shape=[1], value=0.1, dtype="float16"),
            case(shape=[1], value=2**64 - 1, dtype="uint64"),
            special(shape=[2], value=NAN),
            special(shape=[2], value=-0.0),
            special(shape=[1], value=-INF, dtype="float32"),
        ],
        exact=True,
    ),
    Row(
        "full_like",
        lambda x, value, dtype=None: np.full_like(x, value, dtype),
        lambda x, value: x * 0 + value,
        [
            case(real(2, 3), value=0.5),
            case(cplx(), value=2),
            case(real(0), value=1),
            case(ints([1, 2], "int8"), value=3),
            case(ints([1, 2]), value=0.5, dtype="float32"),
        ],
        exact=True,
    ),
    Row(
        "arange",
        arange,
        None,
        [
            case(stop=4),
            case(start=5, stop=-2, step=-3),
            case(start=2, stop=2),
            case(start=3, stop=1),
            case(stop=1, step=0.1),
            case(start=1, stop=1.3, step=0.1),
            case(stop=2.5),
            case(stop=3, dtype="float16"),
            case(start=250, stop=256, step=2, dtype="uint8"),
            special(start=2**63 - 3, stop=2**63 - 1),
            special(start=-(2**63), stop=2**63 - 1, step=2**62),
            special(start=2**63, stop=2**63 + 2**62, step=2**61, dtype="float64"),
        ],
    ),
    Row(
        "linspace",
        lambda count, **attrs: np.linspace(num=count, **attrs),
        None,
        [
            case(start=0, stop=1, count=5),
            case(start=0.3, stop=-1.1, count=4, endpoint=False),
            case(start=2, stop=3, count=1),
            case(start=2, stop=3, count=0),
            case(start=-2, stop=3, count=4, dtype="int32"),
            case(start=1j, stop=2, count=3),
            case(start=0, stop=0.7, count=3, dtype="float32"),
        ],
    ),
    Row(
        "eye",
        eye,
        None,
        [
            case(rows=3),
            case(rows=2, columns=4, offset=1, dtype="int8"),
            case(rows=3, columns=2, offset=-2, dtype="bool"),
            case(rows=0),
            case(rows=2, offset=2),
            case(rows=2, offset=-(2**63)),
            case(rows=2, dtype="complex64"),
            case(rows=2, dtype="float16"),
        ],
        exact=True,
    ),
]
