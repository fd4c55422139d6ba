"""Holds ONNX Runtime to the samples that onnx_test exports when NDTAPE_KEEP_EXPORTS names a folder."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file


def check(model: Path) -> None:
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options)
    if any(value.type == "tensor(bfloat16)" for value in session.get_inputs() + session.get_outputs()):
        return  # NumPy has no such type to feed.
    arrays = load_file(model.with_suffix(".safetensors"))
    results = session.run(None, {value.name: arrays[value.name] for value in session.get_inputs()})
    for value, result in zip(session.get_outputs(), results, strict=True):
        expected = arrays[value.name]
        if expected.dtype.kind == "f":
            tolerance = 2e-2 if expected.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, strict=True)


def main() -> int:
    models, failures = sorted(Path(sys.argv[1]).glob("*.onnx")), 0
    for model in models:
        try:
            check(model)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            failures += 1
            print(model.stem, " ".join(str(error).split())[:240])
    print(f"{len(models) - failures} of {len(models)} agree")
    return 1 if failures or not models else 0


if __name__ == "__main__":
    sys.exit(main())
