"""Prints NumPy's reading of each .npy file below a folder: the path on one line, a description on the next."""

import sys
from pathlib import Path

import numpy as np


def describe(path: Path) -> str:
    try:
        array = np.load(path, allow_pickle=False)
    except ValueError:
        return "not numeric"
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind not in "biufc" or dtype.char in "gG":
        return "not numeric"
    name = "boolean" if dtype.kind == "b" else dtype.name
    order = "C" if array.flags.c_contiguous else "F"
    return f"{name} {list(array.shape)} {order} {array.astype(dtype).tobytes().hex()}"


if __name__ == "__main__":
    for file in sorted(Path(sys.argv[1]).rglob("*.npy")):
        print(file, describe(file), sep="\n")
