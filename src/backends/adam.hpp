#pragma once

#include "ndtape/ops/optimizer_steps.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail {

namespace cpu {
void add_adam(const OpTable& table);
}

}  // namespace ndtape::detail
