#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "ndtape/dispatch/definition.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op.hpp"

namespace ndtape::detail {

/// In the error for differentiating a custom backward that cannot be.
inline constexpr std::string_view no_higher_derivative = "it has no higher derivative";

struct Batch;

/// The part of a custom op that dispatch needs.
class CustomBody {
 public:
  virtual ~CustomBody() = default;
  /// Whether the dtype is among those that the op was made with.
  virtual bool lists(DType dtype) const = 0;
  virtual bool has_shape_rule() const = 0;
  /// Refuses a name that the op does not declare.
  virtual Attrs with_defaults(const Attrs& given) const = 0;
  virtual std::vector<ArraySpec> infer(Inputs inputs, const Attrs& attrs) const = 0;
  virtual Outputs run(Inputs inputs, const Attrs& attrs) const = 0;
  virtual bool has_forward_rule() const = 0;

  /// Whether its functions capture nothing. If they do and it was made during a trace, that may not outlive the trace.
  bool captures_nothing = false;
  Dependency made;
};

/// An op's definition as dispatch reads it at run time. See definition.hpp for the fields' meanings.
struct OpDef : std::enable_shared_from_this<OpDef> {
  /// An annotation computes nothing. It gives tapes a gradient rule for arrays that are computed already.
  enum class Form : std::uint8_t { kernel, view, composite, custom, annotation };
  /// Inputs from this one on share their `saves`.
  static constexpr int last_rule = 3;

  Kernel kernel(Backend backend, DType dtype) const noexcept {
    return kernels[static_cast<int>(backend)][static_cast<int>(dtype)].load(std::memory_order_relaxed);
  }
  Kernel replace_kernel(Backend backend, DType dtype, Kernel kernel) const noexcept {
    return kernels[static_cast<int>(backend)][static_cast<int>(dtype)].exchange(kernel);
  }
  /// Whether the kernel in use is one of `converting`.
  bool converts(Backend backend, DType dtype) const noexcept {
    const Kernel in_use = kernel(backend, dtype);
    return in_use != nullptr && in_use == converting[static_cast<int>(dtype)];
  }
  DType result(DType computed, const void* values, int output) const {
    return result_type != nullptr ? result_type(computed, values, output) : computed;
  }
  Saves saves_for(int input) const noexcept { return saves[input < last_rule ? input : last_rule]; }

  Form form = Form::kernel;
  Arity arity{1};
  InputSet promoted;
  Kinds accepts = all_kinds;
  bool needs_float = false, compares = false, elementwise = false, updates_input = false, flat = false,
       any_rank = false;

  int updated_inputs = 0;
  Traits traits;
  Linearity linearity = Linearity::none;
  bool batches_leading_axes = false;
  InputSet example_rows;

  const ParamsType* params = nullptr;
  DType (*compute_type)(DType promoted, const void* params) = nullptr;
  DType (*result_type)(DType computed, const void* params, int output) = nullptr;
  void (*validate)(Inputs, const void* params) = nullptr;
  Shape (*shape)(Inputs, const void* params) = nullptr;
  std::vector<Shape> (*shapes)(Inputs, const void* params) = nullptr;
  bool (*view)(Layout&, const void* params) = nullptr;
  NDArray (*compose)(Inputs, const void* params) = nullptr;
  std::vector<NDArray> (*compose_all)(Inputs, const void* params) = nullptr;

  /// What the gradient of each input needs.
  Saves saves[last_rule + 1];
  /// Null for an op without a rule.
  void (*gradients)(const OpDef&, Backward&, const void* params) = nullptr;
  /// The outputs' tangents from the inputs', where an undefined array is zero; and the outputs for a batch. Both are
  /// null for most ops.
  Arrays (*tangents)(const Call&, const Arrays& given) = nullptr;
  Arrays (*batch)(const Batch&, const void* params) = nullptr;

  mutable std::atomic<Kernel> kernels[backend_count][dtype_count] = {};
  /// Built-in kernels that read inputs of any real dtype, converting a few elements at a time. Those of element-wise
  /// ops write a half type too.
  mutable Kernel converting[dtype_count] = {};
  std::string name;
  std::unique_ptr<const CustomBody> custom;
};

/// The backend of the calling thread.
extern constinit thread_local Backend current_backend;

}  // namespace ndtape::detail
