#pragma once

// The whole library, but for the testing kit.

#include "ndtape/autodiff/custom_op.hpp"
#include "ndtape/check/approx_derivative.hpp"
#include "ndtape/check/check_gradients.hpp"
#include "ndtape/check/check_graph.hpp"
#include "ndtape/core/memory.hpp"
#include "ndtape/core/runtime_info.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/kernel.hpp"
#include "ndtape/dispatch/op.hpp"
#include "ndtape/graph/control_flow.hpp"
#include "ndtape/graph/graph.hpp"
#include "ndtape/graph/recorder.hpp"
#include "ndtape/io/npy.hpp"
#include "ndtape/io/npz.hpp"
#include "ndtape/io/safetensors.hpp"
#include "ndtape/minimal.hpp"
#include "ndtape/nn/adam.hpp"
#include "ndtape/nn/sgd.hpp"
#include "ndtape/ops/initializers.hpp"
