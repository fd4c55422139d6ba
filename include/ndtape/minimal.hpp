#pragma once

// Arrays, their maths and the tape. It compiles faster than ndtape.hpp.

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/autodiff/transforms.hpp"
#include "ndtape/autodiff/vmap.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/core/print.hpp"
#include "ndtape/core/threads.hpp"
#include "ndtape/ops/ops.hpp"
