#pragma once

// For kernels that are simplest on contiguous memory.

#include <cstdint>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/dispatch/kernel.hpp"

namespace ndtape::detail {

/// `convert_elements`, on the tuned path where there is one.
void copy_elements(const RawArray& to, const RawArray& from);

/// An input itself if it is C-contiguous and of this dtype, and otherwise a copy that is.
NDArray dense_input(const KernelCall& call, int index, DType dtype);

/// An input itself, in whatever layout, if it is of this dtype, and otherwise a C-contiguous copy that is.
NDArray input_as(const KernelCall& call, int index, DType dtype);

/// Leaves a call to the reference kernel for `dtype`. For a kernel that converts, the inputs are cast first.
void run_on_reference(const KernelCall& call, DType dtype);
inline void run_on_reference(const KernelCall& call) { run_on_reference(call, call.input(0).dtype); }

/// The elements of an input in C order.
template <class T> class Dense {
 public:
  Dense(const KernelCall& call, int index) : array_(dense_input(call, index, dtype_of<T>)) {}

  const T* begin() const noexcept { return raw(array_).template data<const T>(); }
  const T* end() const noexcept { return begin() + array_.size(); }
  const T& operator[](std::int64_t index) const noexcept { return begin()[index]; }

 private:
  NDArray array_;
};

/// Room for a kernel's own use, which is not initialised.
template <class T> class Buffer {
 public:
  explicit Buffer(const Shape& shape) : array_(allocate(shape, dtype_of<T>)) {}

  T* begin() const noexcept { return raw(array_).template data<T>(); }
  T* end() const noexcept { return begin() + array_.size(); }
  T& operator[](std::int64_t index) const noexcept { return begin()[index]; }

 private:
  NDArray array_;
};

/// Calls `body(begin, end)` on parts of `count` items, each about as much work as `cost` additions. Unless the backend
/// is `reference`, threads share them.
void share_work(std::int64_t count, std::int64_t cost, FunctionRef<void(std::int64_t, std::int64_t)> body);

}  // namespace ndtape::detail
