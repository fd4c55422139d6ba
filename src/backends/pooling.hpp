#pragma once

#include "backends/windows.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail {

struct PoolWindowParams : WindowParams {
  Ints kernel;
  void fields(Fields& field) {
    WindowParams::fields(field);
    field.required("kernel", kernel);
  }
};

struct WindowSumParams : PoolWindowParams {
  /// Multiplies each term.
  double scale = 1;
  void fields(Fields& field) {
    PoolWindowParams::fields(field);
    field("scale", scale);
  }
};

namespace reference {
void add_pooling(const OpTable& table);
}
namespace cpu {
void add_pooling(const OpTable& table);
}

}  // namespace ndtape::detail
