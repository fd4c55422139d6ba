#include "ndtape/ops/lists.hpp"
#include "ops/add_ops.hpp"
#include "ops/late_binding.hpp"

namespace ndtape::detail {

void add_list_ops(OpTable& table) {
  add_ops<ops::ListOps>(table);
  table.add(make_late_call());
}

}  // namespace ndtape::detail
