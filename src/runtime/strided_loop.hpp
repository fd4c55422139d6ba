#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "ndtape/core/raw_array.hpp"

namespace ndtape::detail {

/// Whether a loop may visit elements in any order, or has to keep to C order.
enum class Visit : std::uint8_t { by_memory, in_order };

/// The one strided iterator. It walks N arrays together, over as few and as long runs as their strides allow.
template <int N> class StridedLoop {
 public:
  /// One number of bytes per array: strides, or offsets from the first elements.
  using Bytes = std::array<std::int64_t, N>;

  struct Axis {
    std::int64_t size;
    Bytes strides;
  };

  /// A loop over one element. Give it axes with `add_axis`, from the last to the first, and then `simplify` it.
  StridedLoop() noexcept {}  // NOLINT(modernize-use-equals-default): that would zero the axes

  /// A loop over `shape`, to which every array broadcasts.
  StridedLoop(const Shape& shape, const std::array<const RawArray*, N>& arrays, Visit visit = Visit::by_memory) {
    for (int from_end = 1; from_end <= shape.rank(); ++from_end) {
      Bytes strides{};
      for (int i = 0; i < N; ++i) {
        const RawArray& x = *arrays[i];
        const int axis = x.shape.rank() - from_end;
        if (axis >= 0 && x.shape.data()[axis] != 1) strides[i] = x.strides.data()[axis] * item_size(x.dtype);
      }
      add_axis(shape.data()[shape.rank() - from_end], strides);
    }
    simplify(visit);
  }

  /// Adds an axis outside those so far.
  void add_axis(std::int64_t size, const Bytes& strides) noexcept {
    size_ *= size;
    if (size != 1) axes_[rank_++] = {size, strides};
  }

  /// Merges axes that step evenly in every array. `by_memory` first orders them by the first array's strides.
  void simplify(Visit visit) noexcept {
    for (int i = 1; visit == Visit::by_memory && i < rank_; ++i) {
      for (int j = i; j > 0 && std::abs(axes_[j].strides[0]) < std::abs(axes_[j - 1].strides[0]); --j) {
        std::swap(axes_[j], axes_[j - 1]);
      }
    }
    if (rank_ == 0) axes_[rank_++] = {1, {}};
    int last = 0;
    for (int i = 1; i < rank_; ++i) {
      if (continues(axes_[last], axes_[i])) {
        axes_[last].size *= axes_[i].size;
      } else {
        axes_[++last] = axes_[i];
      }
    }
    rank_ = last + 1;
  }

  /// The number of elements.
  std::int64_t size() const noexcept { return size_; }
  /// At least 1. Axis 0 is the innermost, along which runs go.
  int rank() const noexcept { return rank_; }
  const Axis& axis(int index) const noexcept { return axes_[index]; }

  /// Calls `f(offsets, count)` for each run among the elements from `begin` up to `end`.
  template <class F> void for_each_run(std::int64_t begin, std::int64_t end, const F& f) const {
    if (begin >= end) return;
    std::int64_t index[max_rank];
    Bytes offsets{};
    std::int64_t rest = begin;
    for (int i = 0; i < rank_; ++i) {
      index[i] = rest == 0 ? 0 : rest % axes_[i].size;
      if (rest != 0) rest /= axes_[i].size;
      move(offsets, i, index[i]);
    }
    for (std::int64_t left = end - begin;;) {
      const std::int64_t count = std::min(left, axes_[0].size - index[0]);
      f(std::as_const(offsets), count);
      left -= count;
      if (left == 0) return;
      move(offsets, 0, -std::exchange(index[0], 0));
      for (int i = 1;; ++i) {
        move(offsets, i, 1);
        if (++index[i] < axes_[i].size) break;
        move(offsets, i, -std::exchange(index[i], 0));
      }
    }
  }

  /// Calls `f(offsets)` for each element from `begin` up to `end`.
  template <class F> void for_each(std::int64_t begin, std::int64_t end, const F& f) const {
    for_each_run(begin, end, [&](Bytes offsets, std::int64_t count) {
      for (std::int64_t i = 0; i < count; ++i, move(offsets, 0, 1)) f(std::as_const(offsets));
    });
  }
  template <class F> void for_each(const F& f) const { for_each(0, size_, f); }

 private:
  static bool continues(const Axis& inner, const Axis& outer) noexcept {
    for (int i = 0; i < N; ++i) {
      if (inner.strides[i] * inner.size != outer.strides[i]) return false;
    }
    return true;
  }

  void move(Bytes& offsets, int axis, std::int64_t steps) const noexcept {
    for (int i = 0; i < N; ++i) offsets[i] += axes_[axis].strides[i] * steps;
  }

  int rank_ = 0;
  std::int64_t size_ = 1;
  Axis axes_[max_rank];
};

/// The element of type T that lies `offset` bytes past `first`.
template <class T> T& element_at(char* first, std::int64_t offset) noexcept {
  return *reinterpret_cast<T*>(first + offset);
}

}  // namespace ndtape::detail
