#pragma once

// What both importers do with a model's nodes and constants. A value is either a variable of the graph or an ordinary
// array that is known at import; ops on those alone run at once, which folds the arithmetic on shapes.

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "exchange/attributes.hpp"
#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op.hpp"
#include "runtime/memory_budget.hpp"

namespace ndtape::detail::importing {

/// Whether `x` has its elements already, and is not a variable.
bool is_known(const NDArray& x);

/// Refuses the caller's names for outputs that the model lacks, and suggests the nearest of `names`.
[[noreturn]] void refuse_unknown_output(std::string_view name, const std::vector<std::string_view>& names);

/// While one lives, its thread's tapes and workspaces are set aside.
class ModelBuilder {
 public:
  /// What a stored floating array is for. Scalars, and arrays of other dtypes, are always `constant`.
  enum class Use : std::uint8_t { weight, statistic, constant };

  struct Node {
    std::string_view name;
    std::string_view op_type;
    Attributes& attributes;
  };
  using Mapping = FunctionRef<std::vector<NDArray>()>;

  explicit ModelBuilder(const ImportOptions& options) : options_(options) {}

  Graph& graph() noexcept { return graph_; }
  const ImportOptions& options() const noexcept { return options_; }

  /// Puts a stored array in the graph under this name, or a generated one for an empty name, without copying it.
  /// Gives a trainable variable for a weight, a frozen one for a statistic, and otherwise an ordinary array.
  NDArray stored(std::string_view name, NDArray value, Use use = Use::weight);
  /// Makes a result fetchable by this name, and returns what to use for it: an ordinary array stays one. Within the
  /// body of a cond or loop it does nothing.
  NDArray named(std::string_view name, const NDArray& value);
  /// A variable for any value, so that the ops on it wait for the run.
  NDArray deferred(const NDArray& value);

  bool has_override(std::string_view name, std::string_view op_type) const;
  /// Whether the caller's filter leaves this node out. It then needs only its first input.
  bool skips(const Node& node) const;

  /// A node's outputs: by the filter, by an override, or else by `mapping`, which must read every attribute. If that
  /// fails, the problem is noted for `finish` and there are none: go on with `stand_in` for each, to find the others.
  std::optional<std::vector<NDArray>> map(const Node& node, const std::vector<NDArray>& inputs, Mapping mapping);
  /// What `mapping` calls for an op type that has none.
  [[noreturn]] static void no_mapping();
  /// Notes something unsupported, such as `op "Erf"`.
  void note_unsupported(std::string what, std::string_view node_name);
  /// Takes the place of an output that could not be made.
  NDArray stand_in(const ArraySpec& spec);
  bool has_problems() const noexcept { return !unsupported_.empty() || !first_error_.empty(); }

  /// Refuses the model, with every problem, if there are any.
  void refuse_problems() const;
  /// Refuses likewise, or marks these outputs and gives the graph.
  Graph finish(const std::vector<std::string>& outputs);

  /// For what mappings compute from constants. A small model could otherwise ask for any amount.
  MemoryBudget folding_budget{.most_at_once = std::size_t{4} << 20, .left = std::size_t{256} << 20};

 private:
  struct Occurrences {
    std::string first_node;
    std::size_t count = 0;
  };

  const NodeOverride* override_for(std::string_view name, std::string_view op_type) const;

  const Unobserved unobserved_;
  const HandlingFreeSizes handling_;
  const OutsideWorkspaces outside_;
  const ImportOptions& options_;
  Graph graph_;
  std::map<std::string, Occurrences> unsupported_;
  /// Later errors may only come from the stand-ins.
  std::string first_error_;
};

}  // namespace ndtape::detail::importing
