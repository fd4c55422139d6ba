"""Products of quantised arrays."""

from typing import Any

import numpy as np
import torch

from .convolution import conv
from .table import Array, Row, case, in_torch, ints, real


def counting(dtype: str, *shape: int) -> Array:
    """Bytes from all over their range."""
    return np.asarray((np.arange(np.prod(shape, dtype=int)) * 89 + 128).astype(dtype).reshape(shape))


def quantized_matmul(a: Array, b: Array, a_zero: Array, b_zero: Array) -> Any:
    return np.asarray((a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)).astype(np.int32)


def quantized_conv(x: Array, w: Array, x_zero: Array, w_zero: Array, **attrs: Any) -> Any:
    weight = w.astype(float) - w_zero.reshape(-1, *[1] * (w.ndim - 1))
    return conv(torch.tensor(x.astype(float) - x_zero), torch.tensor(weight), **attrs).numpy().astype(np.int32)


def requantized_conv(*inputs: Array, **attrs: Any) -> Any:
    bias, scale, zero = inputs[4:]
    sums = np.moveaxis(quantized_conv(*inputs[:4], **attrs), 1, -1) + bias
    limits = np.iinfo(zero.dtype)
    y = np.clip(np.rint(sums.astype(np.float32) * scale.astype(np.float32)) + zero, limits.min, limits.max)
    return np.moveaxis(y, -1, 1).astype(zero.dtype)


def packed_linear(x: Any, w: Any, scales: Any, zeros: Any = None, *, depth: int, block: int, bits: int = 4) -> Any:
    place = torch.arange(depth)
    integers = w.long()[:, place * bits // 8] // 2 ** (place * bits % 8) % 2**bits
    zero = 2 ** (bits - 1) if zeros is None else zeros[:, place // block]
    return x @ ((integers - zero) * scales[:, place // block]).T


ROWS = [
    Row(
        "quantized_matmul",
        quantized_matmul,
        None,
        [
            case(counting("uint8", 2, 5), counting("int8", 5, 3), ints(7, "uint8"), ints([0, -128, 9], "int8")),
            case(counting("uint8", 2, 1, 4), counting("uint8", 4, 2), ints(255, "uint8"), ints(3, "uint8")),
            case(counting("int8", 3), counting("uint8", 3, 2), ints(-5, "int8"), ints([1, 200], "uint8")),
            case(counting("int8", 2, 3), counting("int8", 2, 3, 2), ints(0, "int8"), ints(-1, "int8")),
            case(counting("int8", 2, 0), counting("int8", 0, 3), ints(1, "int8"), ints(1, "int8")),
        ],
        exact=True,
    ),
    Row(
        "quantized_conv",
        quantized_conv,
        None,
        [
            case(
                counting("uint8", 2, 2, 3, 4),
                counting("int8", 2, 2, 2, 2),
                ints(100, "uint8"),
                ints([0, -3], "int8"),
                before=1,
                after=1,
                stride=2,
            ),
            case(counting("int8", 1, 4, 5), counting("int8", 2, 2, 2), ints(-9, "int8"), ints(4, "int8"), groups=2),
        ],
        exact=True,
    ),
    Row(
        "requantized_conv",
        requantized_conv,
        None,
        [
            case(
                counting(dtype, 1, 2, 6),
                counting("int8", 2, 2 // groups, 3) // 8,
                ints(100, dtype),
                ints([0, -3], "int8"),
                ints([500, -700], "int32"),
                real(2, within=(0.01, 0.04)),
                ints(20, dtype),
                before=1,
                groups=groups,
            )
            for dtype, groups in [("uint8", 1), ("int8", 2)]
        ],
        exact=True,
    ),
    in_torch(
        "packed_linear",
        packed_linear,
        case(real(2, 3), counting("uint8", 2, 2), real(2, 2), depth=3, block=2),
        case(real(9), counting("uint8", 2, 8), real(2, 2), ints([[3, 15], [0, 8]], "uint8"), depth=9, block=8),
        case(real(2, 1, 5), counting("uint8", 1, 2), real(1, 2), real(1, 2), depth=5, block=4, bits=2),
        case(real(1, 4), counting("uint8", 2, 4), real(2, 1), depth=4, block=4, bits=8),
        epsilons=256,
    ),
]
