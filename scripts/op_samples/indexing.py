"""Random index expressions and reshapes, with NumPy's answers. Each array counts from 0 in C order."""

import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from .table import Array, encode_array


def counting(shape: list[int]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def random_range(rng: random.Random, size: int) -> slice:
    start, stop = (rng.choice([None, None, rng.randint(-size - 1, size + 1)]) for _ in range(2))
    return slice(start, stop, rng.choice([1, 1, 1, -1, 2, -2]))


def random_index(rng: random.Random, shape: list[int]) -> list[Any]:
    """Now and then it is out of range, too long, or has arrays that do not broadcast."""

    def position(size: int) -> int:
        return rng.randrange(-size, size) if size and rng.random() > 0.02 else size

    items: list[Any] = []
    axis, length = 0, rng.randint(1, 3)
    while axis < len(shape) and rng.random() > 0.07:
        kind = rng.choice(["integer"] * 2 + ["range"] * 4 + ["array"] * 4 + ["mask"] * 2 + ["new", "ellipsis"])
        if kind == "new":
            items.append(None)
        elif kind == "ellipsis":
            if not any(item is ... for item in items):
                items.append(...)
                axis += rng.randint(0, len(shape) - axis)
        elif kind == "mask":
            sizes = shape[axis : axis + rng.choice([0, 1, 1, 1, 2])]
            items.append(np.array([rng.random() < 0.6 for _ in range(math.prod(sizes))], bool).reshape(sizes))
            axis += len(sizes)
        else:
            if kind == "array":
                sizes = rng.choice([[length], [length], [2, 1], [1], []])
                items.append(np.array([position(shape[axis]) for _ in range(math.prod(sizes))]).reshape(sizes))
            else:
                items.append(position(shape[axis]) if kind == "integer" else random_range(rng, shape[axis]))
            axis += 1
    return items + rng.choice([[]] * 20 + [[None], [0], [...]])


def encode_item(item: Any) -> Any:
    if isinstance(item, slice):
        return [item.start, item.stop, item.step]
    if isinstance(item, np.ndarray):
        return {"array": encode_array(item)}
    return "..." if item is ... else item


def index_expressions() -> Iterator[dict[str, Any]]:
    """The chosen elements are also the positions that a write must change. A line without them is an error."""
    rng = random.Random(1)
    for _ in range(600):
        shape = [rng.choice([1, 2, 3, 4] + [2, 3] * 8 + [0]) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 3, 4, 4, 4]))]
        items = random_index(rng, shape)
        line: dict[str, Any] = {"shape": shape, "index": [encode_item(item) for item in items]}
        try:
            chosen = np.asarray(counting(shape)[tuple(items)])
            line |= {"chosen_shape": chosen.shape, "chosen": chosen.ravel().tolist()}
        except IndexError:
            pass
        yield line


def random_factors(rng: random.Random, count: int) -> list[int]:
    sizes = []
    while count > 1 or rng.random() < 0.2:
        sizes.append(rng.choice([n for n in range(1, count + 1) if count % n == 0]))
        count //= sizes[-1]
    return sizes


def reshapes() -> Iterator[dict[str, Any]]:
    """An array is indexed, permuted, broadcast and then reshaped."""
    rng = random.Random(2)
    for _ in range(300):
        shape = [rng.choice([1, 2, 2, 3, 4]) for _ in range(rng.randint(1, 4))]
        ranges = [slice(rng.choice([None] * 4 + [n // 2]), None, rng.choice([1, 1, 1, 1, -1, 2])) for n in shape]
        order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.4 else list(range(len(shape)))
        base = counting(shape)
        view = base[tuple(ranges)].transpose(order)
        spread = rng.choice([[], [], [], [2]]) + [rng.choice([1, 2]) if n == 1 else n for n in view.shape]
        wanted = random_factors(rng, math.prod(spread))
        result = np.broadcast_to(view, spread).reshape(wanted)
        yield {
            "shape": shape,
            "index": [encode_item(item) for item in ranges],
            "order": order,
            "broadcast": spread,
            "reshape": wanted,
            "is_view": np.shares_memory(result, base),
            "elements": result.ravel().tolist(),
        }
