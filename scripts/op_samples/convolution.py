"""Convolution, pooling and resizing."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from .table import INF, NAN, case, given, in_torch, ints, kinked, real, special


def each(setting: Any, axes: int) -> list[int]:
    return list(setting) if isinstance(setting, list) else [setting] * axes


def sides(
    x: Any, kernel: Any, stride: Any, dilation: Any, padding: str = "given", before: Any = 0, after: Any = 0
) -> Any:
    """The cells before and after each spatial axis."""
    axes = x.ndim - 2
    pairs = []
    for n, k, s, d, b, a in zip(x.shape[2:], *(each(v, axes) for v in (kernel, stride, dilation, before, after))):
        total = max(0, (math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n)
        half = total // 2
        rules = {"same": (half, total - half), "same_lower": (total - half, half), "causal": ((k - 1) * d, 0)}
        pairs.append(rules.get(padding, (b, a)))
    return pairs


def padded(x: Any, pairs: Any, value: float = 0) -> Any:
    return F.pad(x, [cells for pair in reversed(pairs) for cells in pair], value=value)


def either_layout(function: Any) -> Any:
    def wrapped(x: Any, *more: Any, channels_last: bool = False, **attrs: Any) -> Any:
        y = function(x.movedim(-1, 1) if channels_last else x, *more, **attrs)
        return y.movedim(1, -1) if channels_last else y

    return wrapped


@either_layout
def conv(x: Any, w: Any, b: Any = None, stride: Any = 1, dilation: Any = 1, groups: int = 1, **padding: Any) -> Any:
    x = padded(x, sides(x, list(w.shape[2:]), stride, dilation, **padding))
    return getattr(F, f"conv{x.ndim - 2}d")(x, w, b, stride, 0, dilation, groups)


@either_layout
def conv_transpose(x: Any, w: Any, b: Any = None, before: Any = 0, after: Any = 0, **attrs: Any) -> Any:
    axes, rule = x.ndim - 2, attrs.pop("padding", "given")
    y = getattr(F, f"conv_transpose{axes}d")(x, w, b, **attrs)
    if rule == "same":
        spare = y.shape[-1] - x.shape[-1] * attrs["stride"]
        before, after = spare // 2, spare - spare // 2
    return padded(y, [(-b, -a) for b, a in zip(each(before, axes), each(after, axes))])


def fitted(x: Any, kernel: Any, grid: Any, stride: Any, dilation: Any, before: Any, value: float = 0) -> Any:
    """Padded or cut to just the cells that the windows reach."""
    reach = [(m - 1) * s + (k - 1) * d + 1 for m, s, k, d in zip(grid, stride, kernel, dilation)]
    return padded(x, [(b, r - n - b) for b, r, n in zip(before, reach, x.shape[2:])], value)


def convolve(x: Any, w: Any, b: Any = None, *, size: Any, before: Any, groups: int = 1, **steps: Any) -> Any:
    return conv(fitted(x, w.shape[2:], size, before=before, **steps), w, b, groups=groups, **steps)


def transposed(linear: Any, shape: Any, y: Any) -> Any:
    return torch.func.vjp(linear, torch.zeros(shape, dtype=y.dtype))[1](y)[0]


def convolve_transposed(y: Any, w: Any, size: Any, groups: int = 1, **attrs: Any) -> Any:
    shape = (len(y), w.shape[1] * groups, *size)
    return transposed(lambda x: convolve(x, w, size=y.shape[2:], groups=groups, **attrs), shape, y)


def convolve_weights(x: Any, y: Any, size: Any, groups: int = 1, **attrs: Any) -> Any:
    shape = (y.shape[1], x.shape[1] // groups, *size)
    return transposed(lambda w: convolve(x, w, size=y.shape[2:], groups=groups, **attrs), shape, y)


def window_sum(x: Any, kernel: Any, **attrs: Any) -> Any:
    return convolve(x, torch.ones(x.shape[1], 1, *kernel, dtype=x.dtype), groups=x.shape[1], **attrs)


def window_spread(y: Any, size: Any, **attrs: Any) -> Any:
    return transposed(lambda x: window_sum(x, size=y.shape[2:], **attrs), (*y.shape[:2], *size), y)


def window_max(x: Any, kernel: Any, stride: Any, dilation: Any, before: Any, size: Any) -> Any:
    return F.max_pool2d(x, kernel, stride, before, dilation, return_indices=True)


def window_place(values: Any, positions: Any, size: Any) -> Any:
    return torch.zeros(*values.shape[:2], *size, dtype=values.dtype).scatter_add(2, positions, values)


@either_layout
def pool(x: Any, kind: str, kernel: Any, stride: Any = None, count_padding: bool = True, **attrs: Any) -> Any:
    function = getattr(F, f"{kind}_pool{x.ndim - 2}d")
    if rule := attrs.pop("padding", None):
        return function(padded(x, sides(x, kernel, stride, 1, rule), -INF if kind == "max" else 0), kernel, stride)
    attrs.pop("after", None)
    attrs |= {"count_include_pad": count_padding} if kind == "avg" else {}
    return function(x, kernel, stride, attrs.pop("before", 0), **attrs)


@either_layout
def adaptive(x: Any, kind: str, size: Any) -> Any:
    return getattr(F, f"adaptive_{kind}_pool{x.ndim - 2}d")(x, size)


def whole(x: Any, kind: str, **layout: Any) -> Any:
    return adaptive(x, kind=kind, size=1, **layout).flatten(1)


def mix_cells(x: Any, cells: Any, weights: Any, axis: int = -1, spread_over: int | None = None) -> Any:
    matrix = (F.one_hot(cells, spread_over or x.shape[axis]) * weights[..., None]).sum(1).to(x.dtype)
    return (x.movedim(axis, -1) @ (matrix if spread_over else matrix.T)).movedim(-1, axis)


@either_layout
def resize(x: Any, size: Any = None, scale: Any = None, mode: str = "nearest", align_corners: Any = None) -> Any:
    return F.interpolate(
        x, size, scale, mode if mode == "nearest" else ["", "bi", "tri"][x.ndim - 3] + mode, align_corners
    )


LINE = {"stride": [2], "dilation": [1], "before": [1]}
PLANE = {"stride": [1, 2], "dilation": [2, 1], "before": [1, 0]}

ROWS = [
    in_torch(
        "conv",
        conv,
        case(real(2, 2, 5), real(3, 2, 2), real(3)),
        case(real(1, 2, 6), real(2, 1, 3), stride=2, padding="same", groups=2),
        case(real(1, 1, 4), real(1, 1, 2), padding="same_lower"),
        case(real(1, 5, 2), real(2, 2, 2), real(2), dilation=2, padding="causal", channels_last=True),
        case(real(1, 2, 3, 4), real(2, 2, 2, 2), stride=[2, 1], dilation=[1, 2], before=[1, 0], after=[0, 2]),
        case(real(2, 3, 2, 2), real(2, 3, 1, 1)),
        case(real(1, 1, 3, 2, 3), real(2, 1, 2, 2, 2), real(2), before=1, after=1, stride=2),
        case(real(0, 1, 3), real(2, 1, 2)),
    ),
    in_torch(
        "conv_transpose",
        conv_transpose,
        case(real(2, 2, 3), real(2, 3, 2), real(3), stride=2, output_padding=1),
        case(real(1, 1, 3), real(1, 1, 3), stride=2, padding="same"),
        case(real(1, 2, 3, 2), real(2, 1, 2, 2), groups=2, dilation=[2, 1], before=[1, 0], after=1, channels_last=True),
        case(real(1, 1, 2, 1, 2), real(1, 2, 2, 2, 1), stride=[1, 1, 3]),
    ),
    in_torch(
        "convolve",
        convolve,
        case(real(2, 2, 4), real(2, 1, 3), real(2), size=[3], groups=2, **LINE),
        case(real(1, 2, 3, 3), real(2, 2, 2, 2), size=[2, 2], **PLANE),
    ),
    in_torch(
        "convolve_transposed",
        convolve_transposed,
        case(real(2, 2, 3), real(2, 1, 3), size=[4], groups=2, **LINE),
        case(real(1, 2, 2, 2), real(2, 2, 2, 2), size=[3, 3], **PLANE),
    ),
    in_torch(
        "convolve_weights",
        convolve_weights,
        case(real(2, 2, 4), real(2, 2, 3), size=[3], groups=2, **LINE),
        case(real(1, 2, 3, 3), real(1, 2, 2, 2), size=[2, 2], **PLANE),
    ),
    in_torch("window_sum", window_sum, case(real(1, 2, 3, 3), kernel=[2, 2], size=[2, 2], **PLANE)),
    in_torch("window_spread", window_spread, case(real(1, 2, 3), kernel=[3], size=[4], **LINE)),
    in_torch("window_max", window_max, case(real(1, 2, 3, 4), kernel=[2, 2], size=[3, 2], **PLANE)),
    in_torch("window_pick", lambda x, at: x.gather(2, at), case(real(1, 2, 3), ints([[[2, 2], [0, 1]]]))),
    in_torch("window_place", window_place, case(real(1, 2, 2), ints([[[2, 2], [0, 1]]]), size=[3])),
    in_torch(
        "max_pool",
        partial(pool, kind="max"),
        case(real(2, 1, 5), kernel=2),
        case(real(1, 1, 5), kernel=2, stride=2, padding="same"),
        case(real(1, 4, 5, 1), kernel=[2, 3], stride=2, before=1, after=1, ceil_mode=True, channels_last=True),
        case(real(1, 1, 3, 2, 3), kernel=[2, 1, 2], stride=1, dilation=[2, 1, 1]),
        kinked(given([[[1, 1, 2, 2]]]), kernel=2),
        special(given([[[1, NAN, -INF, -INF, NAN, INF]]]), kernel=2),
    ),
    in_torch(
        "avg_pool",
        partial(pool, kind="avg"),
        case(real(2, 1, 5), kernel=3, stride=2, padding="same"),
        case(real(1, 1, 4, 5), kernel=3, stride=2, before=1, after=1, ceil_mode=True),
        case(real(1, 3, 4, 2), kernel=2, stride=1, before=1, after=1, count_padding=False, channels_last=True),
        case(real(1, 1, 2, 2, 4), kernel=2),
    ),
    *(
        in_torch(
            f"global_{kind}_pool",
            partial(whole, kind=kind),
            case(real(2, 2, 2, 2)),
            case(real(1, 3, 2), channels_last=True),
        )
        for kind in ("max", "avg")
    ),
    *(
        in_torch(
            f"adaptive_{kind}_pool",
            partial(adaptive, kind=kind),
            case(real(1, 1, 5, 4), size=[3, 2]),
            case(real(1, 2, 2), size=3, channels_last=True),
        )
        for kind in ("max", "avg")
    ),
    in_torch(
        "mix_cells",
        mix_cells,
        case(real(2, 3), ints([[0, 1], [2, 2]]), real(2, 2)),
        case(real(2, 2), ints([[0, 3], [1, 0]]), real(2, 2), axis=0, spread_over=4),
    ),
    in_torch(
        "resize",
        resize,
        case(real(1, 2, 3), size=5),
        case(real(1, 2, 3, 1), scale=1.5, channels_last=True),
        case(real(1, 1, 3, 4), size=[5, 3], mode="linear"),
        case(real(1, 1, 5), scale=0.7, mode="linear"),
        case(real(1, 1, 2, 2, 2), size=[3, 1, 2], mode="linear", align_corners=True),
        case(real(1, 1, 3, 4), size=[4, 3], mode="cubic"),
    ),
]
