"""Ops that work element by element."""

from typing import Any

import numpy as np
import torch
from scipy import special as scipy

from .table import (
    ANYWHERE,
    INF,
    NAN,
    NEGATIVE,
    POSITIVE,
    Array,
    Case,
    Function,
    Interval,
    Row,
    bools,
    case,
    cplx,
    exact,
    given,
    in_floats,
    ints,
    kinked,
    real,
    special,
)

UNIT = (-0.9, 0.9)
EDGES = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -1.5, 1e-10, 80, -80, 1000, -1000]
PAIRED_EDGES = [NAN, INF, -INF, 0.0, -0.0, -1, 2.5]
COMPLEX_EDGES = [0, complex(-2, 0.0), complex(-2, -0.0), complex(0.0, 2), complex(-0.0, 2), 1e-10 - 2e-10j]


def limits(dtype: str) -> Array:
    info = np.iinfo(dtype)
    return ints([info.min, -7, -1, 0, 2, info.max] if info.min else [0, 1, 7, info.max], dtype)


def grid(values: Array) -> Case:
    return special(values[:, None], values)


def floats1(within: Interval = ANYWHERE) -> list[Case]:
    return [
        case(real(2, 3, within=within)),
        case(real(within=within)),
        case(real(0, 2, within=within)),
        special(given([*EDGES, 1e300, -1e-300])),
        special(given([*EDGES, 1e30, -1e-30], "float32")),
    ]


def floats2(first: Interval = ANYWHERE, second: Interval = ANYWHERE) -> list[Case]:
    shapes = [((2, 2), (2, 2)), ((2, 1), (3,)), ((), (2,)), ((0, 2), ())]
    return [
        *(case(real(*a, within=first), real(*b, within=second)) for a, b in shapes),
        grid(given(PAIRED_EDGES)),
        grid(given(PAIRED_EDGES, "float32")),
    ]


INTS1 = [special(limits(dtype)) for dtype in ("int8", "int64", "uint16", "uint64")]
INTS2 = [
    case(ints([[7], [-7]], "int32"), ints([1, 2, 3], "uint8")),
    *(grid(limits(dtype)) for dtype in ("int8", "int32", "uint16")),
    *(special(limits(dtype)[[0, -1], None], limits(dtype)) for dtype in ("int64", "uint64")),
]
BOOLS1 = [case(bools([False, True]))]
BOOLS2 = [case(bools([[False], [True]]), bools([False, True]))]
COMPLEX1 = [case(cplx(3)), case(cplx(2, imaginary=(-0.8, -0.2))), special(given(COMPLEX_EDGES, "complex128"))]
COMPLEX2 = [case(cplx(2, 1), cplx(2)), case(real(2, within=POSITIVE), cplx(2))]
NOT_FINITE = [special(given([complex(NAN, 1), complex(1, INF), complex(-INF, NAN), 1j, 0], "complex128"))]
ORDERED1, ORDERED2 = floats1() + INTS1 + BOOLS1, floats2() + INTS2 + BOOLS2
NUMBERS1 = floats1() + INTS1 + COMPLEX1
ANY1, ANY2 = ORDERED1 + COMPLEX1, ORDERED2 + COMPLEX2 + [grid(given([0, 1j, 1, 1 + 1j], "complex64"))]
TIES = [kinked(given([1.5, -1, 0.25]), given([1.5, 2, -3]))]
ZERO = [kinked(given([0, -1.5, 2]))]
ZERO_UPSTREAM = [kinked(given([0, 1.5]), given([0.75, -0.5]))]


def function1(op: str, forward: Function, within: Interval = ANYWHERE, takes_complex: bool = True) -> Row:
    """A function of one float that PyTorch has under the same name."""
    cases = [*floats1(within), special(ints([0, 1, 3], "int16")), *(COMPLEX1 if takes_complex else [])]
    return Row(op, in_floats(forward), getattr(torch, op), cases)


def function2(op: str, forward: Function, *more: Case) -> Row:
    cases = [*floats2(second=POSITIVE), case(real(3), real(3, within=NEGATIVE)), case(ints([3]), ints([-4])), *more]
    return Row(op, in_floats(forward), getattr(torch, op), cases)


def chained(function: Function) -> Function:
    """The zero-gradient rule."""
    return lambda g, x: np.where(g == 0, 0, function(g, x))


def power(a: Array, b: Array) -> Any:
    """NumPy refuses integers to a negative power; ndtape rounds the result towards zero."""
    if a.dtype.kind not in "iu" or b.dtype.kind != "i":
        return np.power(a, b)
    return np.where(b < 0, np.where((a == 1) | (a == -1), np.power(a, b & 1), 0), np.power(a, np.maximum(b, 0)))


def astype(x: Array, dtype: str) -> Array:
    """Floats saturate as they become integers, where NumPy leaves the result open."""
    if x.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return x.astype(dtype)
    info = np.iinfo(dtype)
    whole = [0 if np.isnan(v) else int(min(max(float(v), info.min), info.max)) for v in x.ravel()]
    return ints(whole, dtype).reshape(x.shape)


def nextafter(a: Array, b: Array) -> Array:
    """Of two equal zeros C gives the second, as NumPy does too in every dtype but float16."""
    return np.where(a == b, b, np.nextafter(a, b))


def clip(x: Array, **bounds: float) -> Any:
    return np.clip(x, bounds.get("min"), bounds.get("max"))


def imag(x: torch.Tensor) -> torch.Tensor:
    return x.imag if x.is_complex() else torch.zeros_like(x)


def make_complex(a: Array, b: Array) -> Array:
    z = np.empty(np.broadcast_shapes(a.shape, b.shape), np.result_type(a, b, np.complex64))
    z.real, z.imag = a, b
    return z


QUOTIENTS = [*floats2(second=POSITIVE), case(real(3), real(3, within=NEGATIVE))]
INEXACT_QUOTIENTS = [special(given([1, -1, 0.3, 1e17]), given([0.1, 0.1, -0.1, 3]))]
SHIFTS = [special(limits(d)[:, None], ints([0, 1, 7, 8, 63, 64], d)) for d in ("int8", "uint16", "uint32")]
LONG_SHIFTS = [special(ints([[-5], [5]]), ints([-1, 2, 63, 64]))]
CASTS = ("bool", "int8", "uint8", "int32", "uint64", "int64", "float16", "float32")
MASK = bools([[True, False, True], [False, False, True]])

ARITHMETIC = [
    Row("add", np.add, torch.add, ANY2),
    Row("subtract", np.subtract, torch.sub, floats2() + INTS2 + COMPLEX2),
    Row("multiply", np.multiply, torch.mul, ANY2),
    Row("divide", in_floats(np.divide), torch.div, QUOTIENTS + INTS2[:2] + COMPLEX2),
    Row("chain_multiply", chained(np.multiply), torch.mul, floats2() + COMPLEX2 + ZERO_UPSTREAM, either_zero=True),
    Row("chain_divide", chained(np.divide), torch.div, QUOTIENTS + COMPLEX2, either_zero=True),
    Row("floor_divide", np.floor_divide, None, QUOTIENTS + INTS2 + INEXACT_QUOTIENTS),
    Row("remainder", np.remainder, torch.remainder, QUOTIENTS + INTS2 + INEXACT_QUOTIENTS),
    Row("square", np.square, torch.square, NUMBERS1),
    Row(
        "pow",
        power,
        torch.pow,
        [
            *floats2(first=POSITIVE),
            *INTS2,
            *COMPLEX2,
            special(given([[-2], [0], [1]]), given([3, -2, 0.5, NAN])),
            special(given([[0], [1j], [1 + 2j]], "complex128"), given([0, 1, 2, 3], "complex128")),
        ],
    ),
    Row(
        "reciprocal",
        in_floats(np.reciprocal),
        torch.reciprocal,
        [
            *floats1(POSITIVE),
            case(real(2, within=NEGATIVE)),
            special(ints([0, -2])),
            *COMPLEX1[:2],
        ],
    ),
    *exact(
        Row("negative", np.negative, torch.neg, NUMBERS1),
        Row("positive", np.positive, torch.positive, NUMBERS1),
        Row("conj", np.conj, torch.conj, NUMBERS1),
        Row("real", np.real, torch.real, NUMBERS1),
        Row("imag", np.imag, imag, NUMBERS1),
        Row("complex", make_complex, torch.complex, [*floats2()[:4], grid(given([NAN, INF, -0.0], "float32"))]),
    ),
]

FUNCTIONS = [
    function1("exp", np.exp),
    function1("expm1", scipy.expm1),
    function1("log", np.log, POSITIVE),
    function1("log1p", scipy.log1p, (-0.6, 2)),
    function1("log2", np.log2, POSITIVE),
    function1("log10", np.log10, POSITIVE),
    function1("sqrt", np.sqrt, POSITIVE),
    function1("erf", scipy.erf, takes_complex=False),
    function1("sigmoid", scipy.expit, takes_complex=False),
    function1("sin", np.sin),
    function1("cos", np.cos),
    function1("tan", np.tan, (-1.2, 1.2)),
    function1("asin", np.asin, UNIT),
    function1("acos", np.acos, UNIT),
    function1("atan", np.atan),
    function1("sinh", np.sinh),
    function1("cosh", np.cosh),
    function1("tanh", np.tanh),
    function1("asinh", np.asinh),
    function1("acosh", np.acosh, (1.2, 3)),
    function1("atanh", np.atanh, UNIT),
    Row(
        "atan2",
        in_floats(np.atan2),
        torch.atan2,
        [
            *floats2(first=POSITIVE),
            case(real(3, within=NEGATIVE), real(3)),
            case(ints([3]), ints([-4])),
        ],
    ),
    function2("hypot", np.hypot, special(given([3e200, 3e-200]), given([4e200, 4e-200]))),
    function2("logaddexp", np.logaddexp, special(given([1000, -1000]), given([999, -1001]))),
    Row(
        "tanh_gradient",
        chained(lambda g, y: g * (1 - y * y)),
        torch.ops.aten.tanh_backward,
        floats2(second=UNIT),
        either_zero=True,
    ),
    Row(
        "sigmoid_gradient",
        chained(lambda g, y: g * (y * (1 - y))),
        torch.ops.aten.sigmoid_backward,
        floats2(second=(0.1, 0.9)),
        either_zero=True,
    ),
]

PIECEWISE = [
    Row("abs", np.abs, torch.abs, [*ANY1, *ZERO, special(given([3e200 + 4e200j], "complex128"))]),
    Row(
        "sign",
        np.sign,
        torch.sgn,
        [
            *NUMBERS1,
            special(given([complex(INF, 1), complex(1, -INF), complex(INF, INF), complex(NAN, 1)], "complex128")),
        ],
        either_zero=True,
    ),
    Row("maximum", np.maximum, torch.maximum, ORDERED2 + TIES, exact=True, either_zero=True),
    Row("minimum", np.minimum, torch.minimum, ORDERED2 + TIES, exact=True, either_zero=True),
    Row("relu", lambda x: np.maximum(x, 0), torch.relu, floats1() + INTS1 + ZERO, exact=True, either_zero=True),
    Row(
        "clip",
        clip,
        torch.clamp,
        [
            case(real(2, 4), min=-0.5, max=1.0),
            case(real(6), min=0),
            case(real(6), max=0.5),
            case(real(), min=-3),
            case(real(0), min=0),
            case(ints([-3, 1, 9], "int32"), min=0, max=5),
            case(ints([-3, 1, 9]), min=0.5),
            special(limits("int8"), min=-1000, max=1000),
            special(limits("int64"), max=2**63 - 2),
            special(real(2)),
            special(given(EDGES), min=-1, max=2.0),
            special(given(EDGES, "float32"), max=INF),
            special(real(2), min=NAN),
        ],
        exact=True,
        either_zero=True,
    ),
    *exact(
        Row(
            "relu_gradient",
            lambda g, y: np.where(y <= 0, 0, g),
            lambda g, y: torch.where(y <= 0, 0, g),
            [
                *floats2(),
                case(real(2), real(2, within=POSITIVE)),
            ],
        ),
        function2("copysign", np.copysign),
        function2("nextafter", nextafter, grid(given(PAIRED_EDGES, "float16"))),
        Row("floor", np.floor, torch.floor, ORDERED1),
        Row("ceil", np.ceil, torch.ceil, ORDERED1),
        Row("trunc", np.trunc, torch.trunc, ORDERED1),
        Row("round", np.round, None, [*NUMBERS1, special(given([0.49999999999999994, 2**52 + 1, 3.5]))]),
    ),
]

LOGIC = exact(
    Row("equal", np.equal, None, ANY2),
    Row("not_equal", np.not_equal, None, ANY2),
    Row("less", np.less, None, ORDERED2),
    Row("less_equal", np.less_equal, None, ORDERED2),
    Row("greater", np.greater, None, ORDERED2),
    Row("greater_equal", np.greater_equal, None, ORDERED2),
    Row("isnan", np.isnan, None, ORDERED1 + NOT_FINITE),
    Row("isinf", np.isinf, None, ORDERED1 + NOT_FINITE),
    Row("isfinite", np.isfinite, None, ORDERED1 + NOT_FINITE),
    Row("signbit", np.signbit, None, ORDERED1),
    Row(
        "isclose",
        np.isclose,
        None,
        [
            *floats2(),
            *COMPLEX2,
            case(real(6), real(6), rtol=0.9),
            case(real(6), real(6), atol=1.205),
            case(ints([100000, 1, 5]), ints([100001, 2, 5])),
            special(given([1, 2]), given([2, 1]), rtol=0.5, atol=0),
            special(given([[NAN], [INF]]), given(PAIRED_EDGES), equal_nan=True),
        ],
    ),
    Row("logical_and", np.logical_and, None, ANY2),
    Row("logical_or", np.logical_or, None, ANY2),
    Row("logical_xor", np.logical_xor, None, ANY2),
    Row("logical_not", np.logical_not, None, ANY1),
    Row("bitwise_and", np.bitwise_and, None, INTS2 + BOOLS2),
    Row("bitwise_or", np.bitwise_or, None, INTS2 + BOOLS2),
    Row("bitwise_xor", np.bitwise_xor, None, INTS2 + BOOLS2),
    Row("bitwise_invert", np.invert, None, [case(ints([5, -6])), *INTS1, *BOOLS1]),
    Row("bitwise_left_shift", np.left_shift, None, INTS2[:2] + SHIFTS + LONG_SHIFTS),
    Row("bitwise_right_shift", np.right_shift, None, INTS2[:2] + SHIFTS + LONG_SHIFTS),
    Row(
        "where",
        np.where,
        lambda mask, a, b: torch.where(mask, a, b.to(a.dtype)),
        [
            case(MASK, real(2, 3), real(2, 3)),
            case(MASK, real(2, 1), real()),
            case(bools(True), real(), real()),
            case(bools([]), real(2, 0), real(1)),
            case(MASK[0], cplx(3), real(3)),
            case(MASK, ints(1, "int8"), ints([200], "uint8")),
            special(MASK, given([NAN, INF, -0.0]), given([[-INF], [NAN]])),
        ],
    ),
)

COPIES = exact(
    Row("copy", np.copy, torch.clone, ANY1),
    Row("stop_gradient", np.copy, torch.Tensor.detach, ANY1),
    Row(
        "astype",
        astype,
        lambda x, dtype: x.to(getattr(torch, dtype)),
        [
            case(real(2, 3), dtype="float64"),
            case(real(3), dtype="complex128"),
            case(cplx(), dtype="complex128"),
            case(real(4), dtype="int32"),
            case(real(0), dtype="int8"),
            case(bools([False, True]), dtype="float64"),
            special(cplx(2), dtype="complex64"),
            special(given([0, 1j], "complex64"), dtype="bool"),
            *(special(given([*EDGES, 2.0**31, 2.0**63, 2.0**64, -1e300]), dtype=dtype) for dtype in CASTS),
            *(special(limits("int64"), dtype=dtype) for dtype in CASTS),
            special(limits("uint64"), dtype="float64"),
            special(given(EDGES, "float16"), dtype="int8"),
        ],
    ),
)

ROWS = ARITHMETIC + FUNCTIONS + PIECEWISE + LOGIC + COPIES
