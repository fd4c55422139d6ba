#pragma once

// A rule lowers one op. It reads attributes by their stored names, and sees free sizes as -1. An op that is composed of
// others needs none, unless ONNX has it whole or its parts depend on sizes that may be free.

#include <string_view>
#include <utility>
#include <vector>

#include "exchange/onnx_export/model.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/core/signed_indexing.hpp"
#include "ndtape/ops/indexing.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/shape_rules.hpp"

namespace ndtape::detail::exporting {

/// One call, with its operands promoted, and half types widened to float32.
struct Lowering {
  const NDArray& operator[](int input) const { return nth(in, input); }
  int64_t integer(std::string_view name) const { return attrs.get<int64_t>(name); }
  double real(std::string_view name) const { return attrs.get<double>(name); }
  bool flag(std::string_view name) const { return attrs.get<bool>(name); }
  Ints ints(std::string_view name) const { return attrs.get<Ints>(name); }
  std::string text(std::string_view name) const { return attrs.get<std::string>(name); }
  bool has(std::string_view name) const { return attrs.find(name) != nullptr && attrs.find(name)->has_value(); }
  /// An axis, or several in rising order, of input 0, counted from the front.
  int axis(std::string_view name = "axis") const { return normalize_axis(integer(name), in[0].rank()); }
  Ints axes() const;
  /// The optional inputs from `first` on that these attributes announce; undefined where one is false or missing.
  Arrays flagged(int first, std::initializer_list<std::string_view> names) const;

  /// A node that gives the call's only result.
  NDArray emit(std::string_view type, Arrays inputs, Attributes attributes = {}) const {
    return model.emit(type, std::move(inputs), results[0], std::move(attributes));
  }

  Model& model;
  Arrays in;
  Attrs attrs;
  const void* params;
  std::vector<ArraySpec> results;
};

/// What a rule gives: its outputs, or nothing to have the op composed of others.
struct Lowered {
  Lowered() = default;
  Lowered(NDArray only) : arrays{std::move(only)} {}
  Lowered(Arrays all) : arrays(std::move(all)) {}
  Arrays arrays;
};

using Rule = Lowered (*)(const Lowering&);
using Rules = std::vector<std::pair<std::string_view, Rule>>;

Rules elementwise_rules();
Rules array_rules();
Rules reduction_rules();
Rules network_rules();
Rules list_rules();

/// The ops `onnx_node` and `tensorflow_node`, whose mappings were left to each run.
Arrays lower_imported(Model& model, const OpDef& op, const Arrays& inputs, const void* params);

inline NDArray constant_list(const Ints& values) { return array(list_of(values)); }
inline Shape free_sizes(int rank) { return Shape::filled(rank, unknown_size); }

/// The size of an axis as an int64 of rank 0, which is known if the size is fixed.
inline NDArray size_along(const NDArray& x, int axis) {
  return x.shape()[axis] != unknown_size ? scalar(x.shape()[axis]) : take(shape_of(x), scalar(int64_t{axis}), 0);
}
/// The int64 from 0 up to a count of rank 0.
NDArray counting_to(Model& model, const NDArray& count);
/// `x` with its first axes kept, whatever their sizes, and the others reshaped to `rest`.
NDArray reshape_after(Model& model, const NDArray& x, int kept, const Ints& rest);
/// `x` in the shape of `like`.
NDArray reshape_like(Model& model, const NDArray& x, const NDArray& like);

// Control flow. The functions may be called more than once.

Arrays emit_if(Model& model, const NDArray& predicate, FunctionRef<Arrays()> if_true, FunctionRef<Arrays()> if_false);
Arrays emit_while(Model& model, BodyFunction condition, BodyFunction body, Arrays state);
/// A list as a sequence of such elements. A plain integer n stands for n elements that are not set.
NDArray as_sequence(Model& model, const NDArray& list, const ArraySpec& element);

}  // namespace ndtape::detail::exporting
