#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "exchange/node.hpp"

namespace ndtape::detail::importing::tensorflow {

/// What is known at import of a TensorArray or a TensorList.
struct ListFacts {
  /// What every element must fit.
  ArraySpec element;
  /// The elements' shape, while they are all slices of one array.
  Shape sliced = Shape::unknown();
  bool grows = false;
  /// Whether no element has been set.
  bool is_new = false;
};

/// An output of a node.
struct Value {
  /// Undefined on a branch that is known not to be taken.
  NDArray array = {};
  /// Whether `array` is a variable that depends on a Switch or on an assertion.
  bool is_conditional = false;
  /// A known array stays known on a branch or after an assertion. This variable is then true if the run gets there,
  /// and otherwise has no value.
  NDArray guard = {};
  std::optional<ListFacts> list = {};
};

using Values = std::vector<Value>;

/// A mapping for an op on lists. The inputs' arrays are those of `node`.
using ListMapping = Values (*)(SourceNode& node, const Values& inputs);
ListMapping find_list_mapping(std::string_view op_type);

}  // namespace ndtape::detail::importing::tensorflow
