#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "ndtape/core/ndarray.hpp"
#include "ndtape/dispatch/attrs.hpp"

namespace ndtape {

/// A set of kernels. `cpu` is the tuned default; `reference` is plain loops, to hold others against.
enum class Backend : std::uint8_t { cpu, reference };

/// Makes the calling thread use a backend until the scope ends.
class BackendScope {
 public:
  explicit BackendScope(Backend backend) noexcept;
  ~BackendScope();
  BackendScope(const BackendScope&) = delete;
  BackendScope& operator=(const BackendScope&) = delete;

 private:
  Backend outer_;
};

namespace detail {

inline constexpr int backend_count = 2;

struct OpDef;

/// The arrays that an op is given. Shape rules read only their shapes and dtypes.
class Inputs {
 public:
  Inputs(const NDArray* const* arrays, int count) noexcept : arrays_(arrays), count_(count) {}
  int size() const noexcept { return count_; }
  const NDArray& operator[](int index) const noexcept { return *arrays_[index]; }

 private:
  const NDArray* const* arrays_;
  int count_;
};

/// One run of an op, after promotion: every promoted input has the dtype that the op computes in.
struct Call {
  const OpDef& op;
  Inputs inputs;
  std::span<NDArray> outputs;
  const void* params;
  /// The outputs existed before the call, and were written over.
  bool in_place = false;
  /// So many of the last outputs are only what a custom op saved for its backward.
  int intermediates = 0;
};

/// The same call with a copy of 0s and 1s for each input that has foreign booleans; null where none has.
std::shared_ptr<const Call> with_plain_booleans(const Call& call);

}  // namespace detail

/// What a kernel works on. Inputs have any strides. The inputs of an element-wise op broadcast to its output, which has
/// any strides and may be one of them; other outputs are C-contiguous. No kernel is called when all outputs are empty.
/// Boolean inputs hold only 0 and 1, whatever the arrays that they stand for hold.
class KernelCall {
 public:
  explicit KernelCall(const detail::Call& call)
      : plain_(has_booleans(call.inputs) ? detail::with_plain_booleans(call) : nullptr),
        call_(plain_ ? *plain_ : call) {}

  /// For a call that is known to have no boolean input.
  KernelCall(const detail::Call& call, std::nullptr_t) noexcept : call_(call) {}

  int num_inputs() const noexcept { return call_.inputs.size(); }
  int num_outputs() const noexcept { return static_cast<int>(call_.outputs.size()); }
  const RawArray& input(int index) const {
    if (index < 0 || index >= num_inputs()) detail::refuse("its kernel asked for input {}", index);
    return detail::raw(call_.inputs[index]);
  }
  const RawArray& output(int index = 0) const {
    if (index < 0 || index >= num_outputs()) detail::refuse("its kernel asked for output {}", index);
    return detail::raw(call_.outputs[static_cast<std::size_t>(index)]);
  }
  /// The op's attributes, defaults included.
  Attrs attrs() const;

  friend const detail::Call& call_of(const KernelCall& call) noexcept { return call.call_; }

 private:
  static bool has_booleans(detail::Inputs inputs) noexcept {
    for (int i = 0; i < inputs.size(); ++i) {
      if (inputs[i].dtype() == DType::boolean) [[unlikely]]
        return true;
    }
    return false;
  }

  std::shared_ptr<const detail::Call> plain_;
  const detail::Call& call_;
};

using Kernel = void (*)(const KernelCall&);

/// Makes `kernel` run the named op on this backend when it computes in `dtype`, for the whole process.
/// Returns the kernel that did so before, or null; registering that one again undoes the change.
Kernel register_kernel(std::string_view op, Backend backend, DType dtype, Kernel kernel);

namespace detail {

/// A built-in op's attributes, as its kernel reads them.
template <class Params> const Params& params(const KernelCall& call) noexcept {
  return *static_cast<const Params*>(call_of(call).params);
}

/// Allocates an output whose size depends on the data, which the shape rule has left unknown.
const RawArray& size_output(const KernelCall& call, int index, const Shape& shape);

}  // namespace detail
}  // namespace ndtape
