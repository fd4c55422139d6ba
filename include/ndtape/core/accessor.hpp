#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndtape/core/raw_array.hpp"
#include "ndtape/core/storage.hpp"

namespace ndtape {

/// Typed access to the elements of an array of any layout, for hand-written loops. It keeps the memory alive.
template <class T, int Rank> class Accessor {
 public:
  /// The element at one index per axis, each from 0 up to the axis's size.
  template <class... I>
    requires(sizeof...(I) == Rank && (std::is_integral_v<I> && ...))
  T& operator()(I... indices) const {
    std::int64_t offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset += step(axis++, static_cast<std::int64_t>(indices))), ...);
    return data_[offset];
  }

  /// The element at index 0 of every axis.
  T* data() const noexcept { return data_; }
  std::int64_t size(int axis) const { return sizes_[checked(axis)]; }
  std::int64_t stride(int axis) const { return strides_[checked(axis)]; }

 private:
  friend class NDArray;

  Accessor(detail::StorageRef storage, T* data, const RawArray& raw) : storage_(std::move(storage)), data_(data) {
    for (int axis = 0; axis < Rank; ++axis) {
      sizes_[axis] = raw.shape[axis];
      strides_[axis] = raw.strides[axis];
    }
  }

  static int checked(int axis) {
    return detail::on_behalf_of("accessor", [&] { return detail::normalize_axis(axis, Rank); });
  }

  std::int64_t step(int axis, std::int64_t index) const {
    if (static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(sizes_[axis])) [[unlikely]] {
      fail_index(index, axis, sizes_[axis]);
    }
    return index * strides_[axis];
  }

  // By value, so that the accessor's fields can stay in registers.
  [[noreturn, gnu::noinline]] static void fail_index(std::int64_t index, int axis, std::int64_t size) {
    detail::fail("accessor", "index {} is out of range for axis {} of size {}", index, axis, size);
  }

  detail::StorageRef storage_;
  T* data_;
  std::int64_t sizes_[Rank + 1] = {};
  std::int64_t strides_[Rank + 1] = {};
};

}  // namespace ndtape
