#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include <dlpack/dlpack.h>

#include "ndtape/interop/exported.hpp"

namespace ndtape {
namespace detail {

inline DLDataType dlpack_type(DType dtype) {
  constexpr int boolean_code = 6;  // kDLBool, which headers before 0.8 lack
  const int code = dtype == DType::boolean    ? boolean_code
                   : dtype == DType::bfloat16 ? kDLBfloat
                   : is_floating(dtype)       ? kDLFloat
                   : is_complex(dtype)        ? kDLComplex
                   : is_unsigned(dtype)       ? kDLUInt
                                              : kDLInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

inline DType dtype_from_dlpack(const DLDataType& type) {
  for (int i = 0; i < dtype_count && type.lanes == 1; ++i) {
    const DLDataType candidate = dlpack_type(static_cast<DType>(i));
    if (candidate.code == type.code && candidate.bits == type.bits) return static_cast<DType>(i);
  }
  refuse("no dtype has the type code {} with {} bits and {} lanes", type.code, type.bits, type.lanes);
}

}  // namespace detail

/// A tensor over `x`'s memory, which lives until the receiver calls the tensor's deleter. A DLManagedTensor cannot be
/// marked read-only, so a read-only array or a broadcast view is refused.
[[nodiscard]] inline DLManagedTensor* to_dlpack(const NDArray& x) {
  struct Holder {
    detail::Exported memory;
    DLManagedTensor managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): set below
  };
  detail::Exported memory = detail::export_memory("to_dlpack", x, detail::Access::write);
  auto* const holder = new Holder{std::move(memory)};
  RawArray& view = holder->memory.view;
  holder->managed.dl_tensor = {view.bytes(),
                               {kDLCPU, 0},
                               view.shape.rank(),
                               detail::dlpack_type(view.dtype),
                               view.shape.data(),
                               view.strides.data(),
                               0};
  holder->managed.manager_ctx = holder;
  holder->managed.deleter = [](DLManagedTensor* self) { delete static_cast<Holder*>(self->manager_ctx); };
  return &holder->managed;
}

struct DLPackOptions {
  /// Whether writes to the array are refused.
  bool read_only = false;
};

/// An array over a tensor in CPU memory. It calls the tensor's deleter once its last view is gone, or at once if the
/// tensor is refused.
inline NDArray from_dlpack(DLManagedTensor* managed, const DLPackOptions& options = {}) {
  struct Owner final : detail::Lender {
    explicit Owner(DLManagedTensor* given) : tensor(given) {}
    ~Owner() override {
      if (tensor->deleter != nullptr) tensor->deleter(tensor);
    }
    DLManagedTensor* tensor;
  };
  return detail::on_behalf_of("from_dlpack", [&] {
    if (managed == nullptr) detail::refuse("the tensor is null");
    auto owner = std::make_unique<Owner>(managed);
    const DLTensor& t = managed->dl_tensor;
    if (t.device.device_type != kDLCPU)
      detail::refuse("the tensor is on a device of type {}, not in CPU memory", static_cast<int>(t.device.device_type));
    if (t.ndim < 0 || t.ndim > max_rank) detail::refuse("an array has 0 to {} axes, not {}", max_rank, t.ndim);
    if (t.ndim > 0 && t.shape == nullptr) detail::refuse("the tensor's shape is null");
    const DType dtype = detail::dtype_from_dlpack(t.dtype);
    Shape shape = Shape::filled(t.ndim, 0);
    Strides strides = Strides::filled(t.ndim, 0);
    std::copy_n(t.shape, t.ndim, shape.begin());
    if (t.strides != nullptr) std::copy_n(t.strides, t.ndim, strides.begin());
    void* const first = t.data == nullptr ? nullptr : static_cast<char*>(t.data) + t.byte_offset;
    return detail::borrow_memory(first, dtype, options.read_only, shape, t.strides != nullptr ? &strides : nullptr,
                                 owner.release());
  });
}

}  // namespace ndtape
