#pragma once

// The families of mappings, and what they share. A node's `version` is the opset of its model or function.

#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "exchange/node.hpp"
#include "exchange/onnx/model.hpp"
#include "ndtape/core/from_values.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/convolution.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/require.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail::importing::onnx {

using ops::in_dtype;
using std::int64_t;
using Family = std::vector<std::pair<std::string_view, Mapping>>;

Family math_mappings();
Family shape_mappings();
Family scatter_mappings();
Family layer_mappings();
Family window_mappings();
Family recurrent_mappings();
Family attention_mappings();
Family image_mappings();
Family box_mappings();
Family signal_mappings();
Family quantized_mappings();
Family packing_mappings();
Family block_format_mappings();
/// Those of the domain com.microsoft, whose names start with it.
Family runtime_fusion_mappings();
Family runtime_attention_mappings();
Family runtime_quantized_mappings();
/// Those of the domain ai.onnx.preview.training.
const Family& training_mappings();

inline constexpr int newest_opset = 29;

/// Null for an op type that has none.
Mapping find_mapping(std::string_view op_type);
/// What the standard op `type` gives for these inputs, with the attributes of `n`.
inline NDArray map_as(SourceNode& n, std::string_view type, Arrays inputs, int version = newest_opset) {
  SourceNode node(type, version, n.attrs, std::move(inputs), 1);
  return find_mapping(type)(node)[0];
}

/// The ops that draw random numbers are given a fresh state at each run, as this input.
inline constexpr int random_state_input = 3;
bool draws_numbers(const SourceNode& n);

/// What a Shape node gives, with -1 for unknown sizes.
Ints chosen_sizes(SourceNode& n);

/// From the attributes of Conv and its quantized forms.
ConvOptions conv_options(SourceNode& n);
/// `ops::conv`, for any number of spatial axes.
NDArray convolved(const NDArray& x, const NDArray& weight, const NDArray& bias, const ConvOptions& options);

/// Free sizes, and no rank at all for a negative one.
inline Shape ranked(int64_t rank) {
  return rank < 0 || rank > max_rank ? Shape::unknown() : Shape::filled(static_cast<int>(rank), unknown_size);
}

inline void expect_input_rank(SourceNode& n) { n.expected = {{ranked(n[0].rank()), n[0].dtype()}}; }
inline void expect_input_shape(SourceNode& n) { n.expected = {n[0]}; }

inline NDArray ints_array(const Ints& values) { return ops::index_array({values.begin(), values.end()}); }

/// An attribute with at most two entries for each axis of an array.
inline Ints ints_attribute(SourceNode& n, std::string_view name) {
  const std::vector<int64_t> values = n.attrs.integers(name, {});
  if (std::ssize(values) > max_rank) refuse("the attribute \"{}\" has more than {} entries", name, max_rank);
  return values;
}

/// A list that early opsets have as an attribute and later ones as an input; empty if there is neither.
inline Ints ints_setting(SourceNode& n, std::string_view name, int input) {
  return n.attrs.has(name) || !n.has(input) ? ints_attribute(n, name) : n.ints(input);
}

inline DType dtype_attribute(SourceNode& n, std::string_view name, DType fallback) {
  const int64_t code = n.attrs.integer(name, 0);
  return code == 0 ? fallback : dtype_of_code(code);
}

/// The axes from `first` to the last.
inline Ints axes_from(int first, int rank) {
  Ints axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

/// Refuses a size or a count that is out of range, so that arithmetic on a few of them cannot overflow.
inline int64_t bounded(std::string_view what, int64_t value, int64_t least = 0) {
  if (value < least || value > int64_t{1} << 30) refuse("{} is {}, and must be from {} to 2^30", what, value, least);
  return value;
}

/// The shape of an input that must have this rank.
inline const Shape& shape_of_rank(const SourceNode& n, int input, int rank) {
  if (SourceNode::rank(n[input]) != rank)
    refuse("input {} has shape {}, and must have {} axes", input, n[input].shape(), rank);
  return SourceNode::shape(n[input]);
}

/// An attribute's number for arithmetic with `x`. A whole one keeps integers from passing through floats.
inline NDArray number_for(const NDArray& x, double number) {
  if (!is_integer(x.dtype())) return full({}, number, x.dtype());
  const bool is_whole = number == std::trunc(number) && std::abs(number) < 0x1p63;
  return is_whole ? full({}, static_cast<int64_t>(number)).astype(x.dtype()) : full({}, number);
}

/// The last step of a p-norm. Its gradient at zero is 0, as that of `norm2` is.
inline NDArray root_of_sum(const NDArray& total, double p) { return where(total == 0, 0, pow(total, 1 / p)); }

/// A vector as an array that broadcasts along one axis of an array of this rank.
inline NDArray along(const NDArray& vector, int axis, int rank) {
  return reshape(vector, ops::along_axis(rank, axis, -1));
}

}  // namespace ndtape::detail::importing::onnx
