#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "ndtape/core/ndarray.hpp"
#include "ndtape/dispatch/attrs.hpp"

namespace ndtape {
namespace detail {
struct OpDef;
}

/// An array's shape and dtype without its data. A size may be -1 for unknown, and the shape `Shape::unknown()`.
struct ArraySpec {
  ArraySpec(Shape spec_shape, DType spec_dtype)
      : shape(spec_shape.free_sizes() ? spec_shape.with_free_sizes_unknown() : std::move(spec_shape)),
        dtype(spec_dtype) {}
  ArraySpec(const NDArray& array) : shape(detail::static_shape(array)), dtype(array.dtype()) {
    detail::require_defined("ArraySpec", array);
  }

  friend bool operator==(const ArraySpec&, const ArraySpec&) = default;

  Shape shape;
  DType dtype;
};

/// A handle to an op, built in or custom, for calling it with attributes by name.
class Op {
 public:
  explicit Op(std::shared_ptr<const detail::OpDef> definition) noexcept : definition_(std::move(definition)) {}
  Op(const Op&) = default;
  Op& operator=(const Op&) = default;

  std::string_view name() const noexcept;

  /// The outputs. An active tape records the call like any other.
  std::vector<NDArray> run(const std::vector<NDArray>& inputs, const Attrs& attrs = {}) const;

  /// Writes the outputs over arrays of the right shapes, which may be inputs too.
  void run_into(const std::vector<NDArray>& outputs, const std::vector<NDArray>& inputs, const Attrs& attrs = {}) const;

  /// The outputs' shapes and dtypes, without running anything.
  std::vector<ArraySpec> infer(const std::vector<ArraySpec>& inputs, const Attrs& attrs = {}) const;

  /// The gradient of each input, given that of each output. Integer and boolean inputs get an undefined array.
  std::vector<NDArray> backward(const std::vector<NDArray>& inputs, const std::vector<NDArray>& upstream,
                                const Attrs& attrs = {}) const;

  friend const detail::OpDef& definition_of(const Op& op) noexcept { return *op.definition_; }

 private:
  std::shared_ptr<const detail::OpDef> definition_;
};

/// The registered op of that name. The error for an unknown one suggests the nearest.
const Op& find_op(std::string_view name);

/// Every registered op, by name.
std::vector<Op> list_ops();

/// Makes a custom op findable by its name, which no other registered op may have, for the rest of the process.
void register_op(const Op& op);

}  // namespace ndtape
