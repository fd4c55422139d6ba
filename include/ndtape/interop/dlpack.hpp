#pragma once

#include <algorithm>
#include <concepts>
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

/// A new tensor of either struct, which holds `memory` until its deleter is called.
template <class Managed> Managed* new_dlpack_tensor(Exported memory) {
  struct Holder {
    Exported memory;
    Managed managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): set below
  };
  auto* const holder = new Holder{std::move(memory)};
  RawArray& view = holder->memory.view;
  holder->managed.dl_tensor = {
      view.bytes(), {kDLCPU, 0}, view.shape.rank(), dlpack_type(view.dtype), view.shape.data(), view.strides.data(), 0};
  holder->managed.manager_ctx = holder;
  holder->managed.deleter = [](Managed* self) { delete static_cast<Holder*>(self->manager_ctx); };
  return &holder->managed;
}

template <class Managed> struct DLPackLender final : Lender {
  explicit DLPackLender(Managed* given) : tensor(given) {
    if (tensor == nullptr) fail("from_dlpack", "the tensor is null");
  }
  ~DLPackLender() override {
    if (tensor->deleter != nullptr) tensor->deleter(tensor);
  }
  Managed* tensor;
};

inline NDArray borrow_dlpack_tensor(const DLTensor& t, bool read_only, std::unique_ptr<Lender> owner) {
  return on_behalf_of("from_dlpack", [&] {
    if (t.device.device_type != kDLCPU)
      refuse("the tensor is on a device of type {}, not in CPU memory", static_cast<int>(t.device.device_type));
    if (t.ndim < 0 || t.ndim > max_rank) refuse("an array has 0 to {} axes, not {}", max_rank, t.ndim);
    if (t.ndim > 0 && t.shape == nullptr) refuse("the tensor's shape is null");
    const DType dtype = dtype_from_dlpack(t.dtype);
    Shape shape = Shape::filled(t.ndim, 0);
    Strides strides = Strides::filled(t.ndim, 0);
    std::copy_n(t.shape, t.ndim, shape.begin());
    if (t.strides != nullptr) std::copy_n(t.strides, t.ndim, strides.begin());
    void* const first = t.data == nullptr ? nullptr : static_cast<char*>(t.data) + t.byte_offset;
    return borrow_memory(first, dtype, read_only, shape, t.strides != nullptr ? &strides : nullptr, owner.release());
  });
}

}  // namespace detail

/// A tensor over `x`'s memory, which lives until the receiver calls the tensor's deleter. A DLManagedTensor cannot be
/// marked read-only, so a read-only array or a broadcast view is refused.
[[nodiscard]] inline DLManagedTensor* to_dlpack(const NDArray& x) {
  return detail::new_dlpack_tensor<DLManagedTensor>(detail::export_memory("to_dlpack", x, detail::Access::write));
}

struct DLPackOptions {
  /// Whether writes to the array are refused.
  bool read_only = false;
};

/// An array over a tensor in CPU memory. It calls the tensor's deleter once its last view is gone, or at once if the
/// tensor is refused.
inline NDArray from_dlpack(DLManagedTensor* managed, const DLPackOptions& options = {}) {
  auto owner = std::make_unique<detail::DLPackLender<DLManagedTensor>>(managed);
  return detail::borrow_dlpack_tensor(managed->dl_tensor, options.read_only, std::move(owner));
}

#ifdef DLPACK_MAJOR_VERSION

/// DLPack 1's form of `to_dlpack`. It is flagged read-only for a read-only array, a broadcast view, or an array that a
/// tape is following.
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack_versioned(const NDArray& x) {
  detail::Exported memory = detail::export_memory("to_dlpack_versioned", x, detail::Access::write_if_possible);
  const bool writable = memory.writable;
  auto* const managed = detail::new_dlpack_tensor<DLManagedTensorVersioned>(std::move(memory));
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = writable ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

/// The same for a versioned tensor, whose read-only flag makes the array read-only.
template <std::same_as<DLManagedTensorVersioned> Managed>
NDArray from_dlpack(Managed* managed, const DLPackOptions& options = {}) {
  auto owner = std::make_unique<detail::DLPackLender<Managed>>(managed);
  // Only the version and the deleter keep their places from one major version to the next.
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    detail::fail("from_dlpack", "the tensor is of DLPack {}.{}, and this program was built for {}.x",
                 managed->version.major, managed->version.minor, DLPACK_MAJOR_VERSION);
  }
  const bool read_only = options.read_only || (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return detail::borrow_dlpack_tensor(managed->dl_tensor, read_only, std::move(owner));
}

#endif

}  // namespace ndtape
