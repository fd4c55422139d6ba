"""Random ops, from Philox4x32-10 in Python's integers. The state is the seed and the number of the draw."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import count as naturals
from itertools import islice

import numpy as np

from .table import Array, Row, case, exact, given, ints

WORD = 2**32


def philox(counter: list[int], key: list[int]) -> list[int]:
    for turn in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], WORD)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], WORD)
        key0, key1 = (key[0] + turn * 0x9E3779B9) % WORD, (key[1] + turn * 0xBB67AE85) % WORD
        counter = [high1 ^ counter[1] ^ key0, low1, high0 ^ counter[3] ^ key1, low0]
    return counter


# The known answers published with Random123.
assert philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
assert philox([WORD - 1] * 4, [WORD - 1] * 2) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
assert philox([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0]) == [
    0xD16CFE09,
    0x94FDCCEB,
    0x5001E420,
    0x24126EA1,
]


def fractions(state: Array, bits: int) -> Iterator[Fraction]:
    """Numbers in [0, 1): the leading bits of as few words as hold them, lowest word first."""
    seed, draw = map(int, state)
    each = math.ceil(bits / 32)
    for block in naturals():
        words = philox([block % WORD, block // WORD, draw % WORD, draw // WORD], [seed % WORD, seed // WORD])
        for first in range(0, 4, each):
            whole = sum(word << 32 * i for i, word in enumerate(words[first : first + each]))
            yield Fraction(whole >> (32 * each - bits), 2**bits)


def filled(values: Iterator[complex], shape: list[int], dtype: str) -> Array:
    return given(list(islice(values, math.prod(shape))), dtype).reshape(shape)


def uniform(state: Array, shape: list[int], low: float = 0, high: float = 1, dtype: str = "float32") -> Array:
    return filled((low + float(u) * (high - low) for u in fractions(state, np.finfo(dtype).nmant + 1)), shape, dtype)


def normal(state: Array, shape: list[int], mean: float = 0, stddev: float = 1, dtype: str = "float32") -> Array:
    """Box and Muller's transform: a pair of fractions gives two real numbers, or one complex one."""
    stream = fractions(state, 53 if dtype in ("float64", "complex128") else 32)
    points = (
        stddev * math.sqrt(-2 * math.log(1 - u)) * np.exp(2j * math.pi * float(v))
        for u, v in zip(stream, stream, strict=True)
    )
    if dtype.startswith("complex"):
        return filled((mean + z / math.sqrt(2) for z in points), shape, dtype)
    return filled((mean + part for z in points for part in (z.real, z.imag)), shape, dtype)


def integers(state: Array, shape: list[int], high: int, low: int = 0, dtype: str = "int64") -> Array:
    return filled((low + int(u * (high - low)) for u in fractions(state, 128)), shape, dtype)


def bernoulli(state: Array, shape: list[int], probability: float = 0.5, dtype: str = "bool") -> Array:
    return filled((u < probability for u in fractions(state, 32)), shape, dtype)


def permutation(state: Array, count: int) -> Array:
    """Fisher and Yates's shuffle, from the front."""
    order = list(range(count))
    for i, u in enumerate(islice(fractions(state, 128), count)):
        j = int(u * (i + 1))
        order[i], order[j] = order[j], order[i]
    return ints(order)


FIRST = ints([0, 0], "uint64")
LATER = ints([0xA4093822299F31D0, 2**40 + 7], "uint64")

ROWS = [
    Row(
        "random_uniform",
        uniform,
        None,
        [
            case(FIRST, shape=[2, 3]),
            case(LATER, shape=[5], low=-2.0, high=3.0, dtype="float64"),
            case(LATER, shape=[]),
            case(FIRST, shape=[5], dtype="float16"),
            case(FIRST, shape=[0]),
            case(FIRST, shape=[2], low=1.5, high=1.5),
        ],
    ),
    Row(
        "random_normal",
        normal,
        None,
        [
            case(FIRST, shape=[7]),
            case(LATER, shape=[3], mean=10.0, stddev=0.5, dtype="float64"),
            case(LATER, shape=[]),
            case(FIRST, shape=[3], mean=1.0, dtype="complex64"),
            case(LATER, shape=[2], dtype="complex128"),
            case(FIRST, shape=[3], dtype="float16"),
            case(FIRST, shape=[0]),
        ],
    ),
    *exact(
        Row(
            "random_integers",
            integers,
            None,
            [
                case(FIRST, shape=[2, 3], high=10),
                case(LATER, shape=[5], low=-128, high=128, dtype="int8"),
                case(LATER, shape=[3], low=-(2**63), high=2**63 - 1),
                case(FIRST, shape=[0], high=1),
            ],
        ),
        Row(
            "random_bernoulli",
            bernoulli,
            None,
            [
                case(FIRST, shape=[2, 5]),
                case(LATER, shape=[9], probability=0.2, dtype="float32"),
                case(FIRST, shape=[3], probability=0.0),
                case(FIRST, shape=[3], probability=1.0, dtype="uint8"),
            ],
        ),
        Row(
            "random_permutation", permutation, None, [case(FIRST, count=9), case(LATER, count=5), case(FIRST, count=0)]
        ),
    ),
]
