// Finding ops by name. It is apart from the registry so that only a program which does so links the importers.

#include "runtime/registry.hpp"

namespace ndtape {
namespace {

void add_importers_ops() {
  [[maybe_unused]] static const bool added = [] {
    detail::extend_table(detail::add_onnx_ops);
    detail::extend_table(detail::add_tensorflow_ops);
    return true;
  }();
}

}  // namespace

const Op* detail::registered_op(std::string_view name) {
  add_importers_ops();
  return op_in_table(name);
}

const Op& find_op(std::string_view name) {
  add_importers_ops();
  return detail::op_in_table("find_op", name);
}

std::vector<Op> list_ops() {
  add_importers_ops();
  return detail::ops_in_table();
}

void register_op(const Op& op) {
  add_importers_ops();
  detail::add_to_table(op);
}

}  // namespace ndtape
