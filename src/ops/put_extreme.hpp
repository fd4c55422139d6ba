#pragma once

#include "ndtape/ops/gather.hpp"

namespace ndtape::detail::ops {

/// Of the op that is like `put`, and keeps the largest or the smallest of what meets at each place.
struct PutExtremeParams : IndexParams {
  bool largest = true;
  void fields(Fields& field) {
    IndexParams::fields(field);
    field("largest", largest);
  }
};

}  // namespace ndtape::detail::ops
