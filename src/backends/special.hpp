#pragma once

#include "runtime/registry.hpp"

namespace ndtape::detail {

/// Of a function that comes with all of its derivatives.
struct OrderParams {
  int order = 0;
  void fields(Fields& field) { field("order", order); }
};

namespace reference {
void add_special_functions(const OpTable& table);
}

}  // namespace ndtape::detail
