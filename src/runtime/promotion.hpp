#pragma once

#include <cstddef>
#include <memory>

#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail {

/// The dtype that the op's results follow from. Refuses a wrong number of operands, or a dtype that it does not take.
DType common_type(const OpDef& op, Operands operands, const void* params);

/// An op's operands as arrays of the dtype that it computes in. The casts are ops, which tapes record like any other.
/// Where nothing records and the kernel converts as it reads, arrays are left as they are.
class Promoted {
 public:
  Promoted(const OpDef& op, Operands operands, const void* params);
  Promoted(const Promoted&) = delete;
  Promoted& operator=(const Promoted&) = delete;
  ~Promoted() { std::destroy_n(made(), made_count_); }

  Inputs inputs() const noexcept { return {arrays_, count_}; }
  DType common() const noexcept { return common_; }
  /// float32 for a half type without kernels of its own, and otherwise `common()`.
  DType computed() const noexcept { return computed_; }
  /// The dtype that the kernel writes for its only output.
  DType result(const void* params) const {
    return op_.result(converts_ && op_.elementwise ? common_ : computed_, params, 0);
  }
  /// The op's kernel on the thread's backend. Refuses where there is none.
  Kernel kernel() const;

  /// An input that was made here, so that nothing else refers to it; otherwise null.
  NDArray* temporary(int input) noexcept;

 private:
  static constexpr int few = 4;

  Promoted(const OpDef& op, int count) noexcept : op_(op), count_(count) {}
  NDArray* made() noexcept { return reinterpret_cast<NDArray*>(local_made_); }
  template <class Make> const NDArray* keep(const Make& make);

  const OpDef& op_;
  int count_;
  int made_count_ = 0;
  bool converts_ = false;
  DType common_{};
  DType computed_{};
  const NDArray** arrays_ = local_arrays_;
  const NDArray* local_arrays_[few];
  // Left uninitialised, since most calls need none.
  alignas(NDArray) std::byte local_made_[few * sizeof(NDArray)];
  PoolVector<const NDArray*> many_arrays_;
  PoolVector<NDArray> many_made_;
};

}  // namespace ndtape::detail
