#include "runtime/promotion.hpp"

#include <limits>

#include "ndtape/ops/comparisons.hpp"
#include "runtime/arena.hpp"

namespace ndtape::detail {
namespace {

void check_operands(const OpDef& op, Operands operands) {
  const auto count = static_cast<std::int64_t>(operands.size());
  const auto [least, most] = op.arity;
  if (count < least || count > most) {
    if (least == most) refuse("it takes {} input{}, not {}", least, least == 1 ? "" : "s", count);
    if (most == Arity::any) refuse("it takes {} or more inputs, not {}", least, count);
    refuse("it takes {} to {} inputs, not {}", least, most, count);
  }
  for (const Operand& operand : operands) {
    const NDArray* array = operand.array();
    if (array != nullptr && (!array->defined() || is_stale(storage(*array)))) {
      require_data(unnamed, *array, fmt::format("input {}", &operand - operands.data()));
    }
  }
}

/// A tape may save it, and the program has no handle by which to copy it out of a workspace.
NDArray constant(const Operand& number, DType dtype) {
  std::optional<OutsideWorkspaces> outside;
  if (thread_scopes.current != nullptr) outside.emplace();
  return from_scalar(Internals::scalar(number), dtype);
}

/// A C++ number never widens an array of its own kind.
DType with_scalar(DType array, DType scalar) {
  if (kind_of(scalar) <= kind_of(array)) return array;
  if (is_complex(scalar)) return is_floating(array) ? promote_types(array, DType::complex64) : DType::complex128;
  return is_floating(scalar) ? DType::float64 : DType::int64;
}

template <class F> void for_each_promoted(const OpDef& op, Operands operands, const F& f) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (op.promoted.contains(static_cast<int>(i))) f(operands[i]);
  }
}

/// Whether the op computes with half types in float32, so that it rounds once. A composite op that takes booleans only
/// moves or picks elements.
bool widens_halves(const OpDef& op, DType half) {
  if (op.traits.takes_halves) return false;
  if (op.form == OpDef::Form::kernel) return op.kernel(current_backend, half) == nullptr;
  return op.needs_float || (op.form == OpDef::Form::composite && (op.accepts & booleans) == 0);
}

/// Whether the op compares uint64 with a signed integer, which no dtype holds both of.
bool compares_across_signs(const OpDef& op, Operands operands, DType common) {
  return common == DType::float64 && op.compares && op.elementwise && operands.size() == 2 &&
         is_integer(operand_dtype(operands[0])) && is_integer(operand_dtype(operands[1]));
}

/// Two int64 arrays that compare with each other, and with 0, as these do.
std::pair<NDArray, NDArray> comparable(const Operand& with_sign, const Operand& without) {
  constexpr std::int64_t top = std::numeric_limits<std::int64_t>::max();
  const auto array_of = [](const Operand& x, DType dtype) {
    return x.array() != nullptr ? x.array()->astype(dtype) : constant(x, dtype);
  };
  const NDArray s = array_of(with_sign, DType::int64), u = array_of(without, DType::uint64);
  const NDArray beyond = u > top;
  return {where(beyond, where(s == top, top - 1, s), s), where(beyond, top, u).astype(DType::int64)};
}

}  // namespace

DType common_type(const OpDef& op, Operands operands, const void* params) {
  check_operands(op, operands);
  // Boolean is the lowest dtype, so it promotes to any other.
  DType arrays = DType::boolean, scalars = DType::boolean;
  bool any_array = false;
  for_each_promoted(op, operands, [&](const Operand& operand) {
    any_array |= operand.array() != nullptr;
    DType& seen = operand.array() != nullptr ? arrays : scalars;
    const DType dtype = operand_dtype(operand);
    if (seen != dtype) seen = seen == DType::boolean ? dtype : promote_types(seen, dtype);
  });
  DType common = any_array ? with_scalar(arrays, scalars) : scalars;
  if (op.needs_float && !is_inexact(common)) common = DType::float64;
  if (is_integer(common) && is_integer(scalars)) {
    for_each_promoted(op, operands, [&](const Operand& operand) {
      if (operand.array() != nullptr || !is_integer(common) || fits(Internals::scalar(operand), common)) return;
      if (!op.compares) refuse("{} does not fit {}; astype() widens the array", Internals::scalar(operand), common);
      common = promote_types(common, operand_dtype(operand));
    });
  }
  if (op.compute_type != nullptr) common = op.compute_type(common, params);
  if ((op.accepts & kind_of(common)) == 0) refuse("it is not defined for {}", common);
  return common;
}

template <class Make> const NDArray* Promoted::keep(const Make& make) {
  if (count_ > few) {
    many_made_.reserve(static_cast<std::size_t>(count_));
    return &many_made_.emplace_back(make());
  }
  const NDArray* array = new (made() + made_count_) NDArray(make());
  ++made_count_;
  return array;
}

// It delegates so that the destructor runs if a cast throws.
Promoted::Promoted(const OpDef& op, Operands operands, const void* params)
    : Promoted(op, static_cast<int>(operands.size())) {
  common_ = computed_ = common_type(op, operands, params);
  if (is_half(common_) && widens_halves(op, common_)) computed_ = DType::float32;
  if (compares_across_signs(op, operands, common_)) [[unlikely]] {
    const std::size_t with_sign = operand_dtype(operands[0]) == DType::uint64 ? 1 : 0;
    const auto pair = comparable(operands[with_sign], operands[1 - with_sign]);
    arrays_[with_sign] = keep([&] { return pair.first; });
    arrays_[1 - with_sign] = keep([&] { return pair.second; });
    common_ = computed_ = DType::int64;
    return;
  }
  if (count_ > few) {
    many_arrays_.resize(operands.size());
    arrays_ = many_arrays_.data();
  }
  // An interceptor has to see the casts.
  converts_ = !interceptors.any_listening && op.converts(current_backend, computed_);
  for (int i = 0; i < count_; ++i) {
    const Operand& operand = operands[static_cast<std::size_t>(i)];
    const DType dtype = op.promoted.contains(i) ? computed_ : operand_dtype(operand);
    if (const NDArray* array = operand.array()) {
      const bool stays = array->dtype() == dtype || (converts_ && !is_complex(dtype));
      arrays_[i] = stays ? array : keep([&] { return array->astype(dtype); });
    } else if (op.compares && computed_ != common_) {
      // x == 0.1 must hold for the half nearest to 0.1.
      arrays_[i] = keep([&] { return from_scalar(Internals::scalar(operand), common_).astype(dtype); });
    } else {
      arrays_[i] = keep([&] { return constant(operand, dtype); });
    }
  }
}

Kernel Promoted::kernel() const {
  const Kernel kernel = op_.kernel(current_backend, computed_);
  if (kernel == nullptr) refuse("it has no kernel for {}", computed_);
  return kernel;
}

NDArray* Promoted::temporary(int input) noexcept {
  for (int i = 0; i < made_count_; ++i) {
    if (arrays_[input] == made() + i) return made() + i;
  }
  return nullptr;
}

}  // namespace ndtape::detail
