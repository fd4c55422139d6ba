#pragma once

#include "compiler/trace.hpp"

namespace ndtape::detail::compiling {

/// Where max pooling has its channels last and takes dequantised bytes, pools the bytes and dequantises the result.
void pool_before_widening(Trace& trace);

}  // namespace ndtape::detail::compiling
