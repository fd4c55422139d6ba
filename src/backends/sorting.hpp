#pragma once

#include "runtime/registry.hpp"

namespace ndtape::detail {

/// Of the op that gives the first `count` indices that would sort each row.
struct RankingParams {
  std::int64_t count = 0;
  bool descending = false;
  void fields(Fields& field) {
    field.required("count", count);
    field("descending", descending);
  }
};

struct SearchParams {
  bool right = false;
  void fields(Fields& field) { field("right", right); }
};

namespace reference {
void add_sorting(const OpTable& table);
}

}  // namespace ndtape::detail
