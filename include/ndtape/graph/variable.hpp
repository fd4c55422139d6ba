#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ndtape/core/named_arrays.hpp"

namespace ndtape {

/// Where a graph's variable gets its value.
enum class Role : std::uint8_t {
  /// From a feed, or an array given to `Graph::set`.
  placeholder,
  /// From an array in the graph that training changes.
  trainable,
  /// From an array in the graph that training leaves alone.
  frozen,
  constant,
  /// From an op or from control flow.
  result,
};

/// A named value of a graph: an array with a dtype, a shape in which -1 is a free dimension, and no elements.
/// Any op on one adds a node to its graph, and gives an NDArray that converts back to a Variable.
class Variable : public NDArray {
 public:
  Variable() noexcept = default;
  /// Throws unless the array belongs to a graph.
  Variable(const NDArray& array);

  std::string name() const;
  Role role() const;
  /// The name of the op that gives it, or else a word such as "placeholder" or "while_loop".
  std::string op() const;
  /// The variables that its node takes.
  std::vector<Variable> inputs() const;

  /// Runs as much of the graph as this value needs.
  NDArray eval(const NamedArrays& feeds = {}) const;
};

}  // namespace ndtape
