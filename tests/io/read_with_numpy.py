"""Prints NumPy's reading of each array file below a folder: the path on one line, a description on the next."""

import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def describe(array: NDArray[Any], name: str | None = None) -> str:
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise ValueError(dtype)
    name = name or ("boolean" if dtype.kind == "b" else dtype.name)
    order = "C" if array.flags.c_contiguous else "F"
    return f"{name} {list(array.shape)} {order} {array.astype(dtype).tobytes().hex()}"


def join(descriptions: Mapping[str, str]) -> str:
    return "".join(f"{name}: {text}; " for name, text in sorted(descriptions.items()))


def read_npy(path: Path) -> str:
    return describe(np.load(path, allow_pickle=False))


def read_npz(path: Path) -> str:
    descriptions = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive:
            with suppress(ValueError):
                descriptions[name] = describe(np.asarray(archive[name]))
        if len(archive) > 0 and not descriptions:
            raise ValueError(path)
    return join(descriptions)


def widened(codes: NDArray[np.uint8], kind: str) -> NDArray[np.float32]:
    """Each has a float16's layout: E5M2 as its upper byte, and E4M3 one bit lower, with a bias that is 8 less."""
    bits = codes.astype("<u2")
    if kind == "F8_E5M2":
        values = (bits << 8).view("<f2").astype("<f4")
    else:
        values = ((bits & 128) << 8 | (bits & 127) << 7).view("<f2").astype("<f4") * 256
        values[bits & 127 == 127] = np.nan
    values[np.isnan(values)] = np.nan
    return values


def describe_tensor(entry: Mapping[str, Any], data: bytes) -> str:
    kind = entry["dtype"]
    if kind in ("F8_E4M3", "F8_E5M2"):
        return describe(widened(np.frombuffer(data[slice(*entry["data_offsets"])], "u1"), kind).reshape(entry["shape"]))
    if kind.startswith(("F4", "F6_", "F8_")):
        raise ValueError(kind)
    # NumPy has no bfloat16, so its bits stand in for it.
    code = {"BOOL": "?", "BF16": "<u2"}.get(kind) or f"<{kind[0].lower()}{int(kind[1:]) // 8}"
    array = np.frombuffer(data[slice(*entry["data_offsets"])], code).reshape(entry["shape"])
    return describe(array, "bfloat16" if kind == "BF16" else None)


def read_safetensors(path: Path) -> str:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.read()
    header.pop("__metadata__", None)
    return join({name: describe_tensor(entry, data) for name, entry in header.items()})


def main() -> None:
    readers = {".npy": read_npy, ".npz": read_npz, ".safetensors": read_safetensors}
    for path in sorted(Path(sys.argv[1]).rglob("*")):
        if path.suffix in readers:
            try:
                reading = readers[path.suffix](path)
            except ValueError:
                reading = "no such dtype"
            sys.stdout.buffer.write(f"{path}\n{reading}\n".encode())


if __name__ == "__main__":
    main()
