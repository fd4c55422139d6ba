"""Usage: onnxruntime_benchmark.py MODEL.onnx NAME=FILE.npy...

As model_benchmark, for ONNX Runtime on OMP_NUM_THREADS threads. The memory leaves out what Python takes to start.
"""

import os
import resource
import sys
import timeit

import numpy as np
import onnxruntime

at_start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
model = onnxruntime.InferenceSession(sys.argv[1], options)
feeds = {name: np.load(file) for name, file in (argument.split("=", 1) for argument in sys.argv[2:])}
best = min(timeit.repeat(lambda: model.run(None, feeds), number=1, repeat=10))
print(f"{best * 1000:.1f} ms, {(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - at_start) // 1024} MB")
