#pragma once

#include <cstdint>

#include "ndtape/core/scalar.hpp"

namespace ndtape {

class NDArray;

namespace detail {
struct Internals;

/// A wrapper that stands for an array, such as an input that a gradient rule asked the tape to save.
template <class T>
concept ArrayWrapper = requires { typename T::WrapsArray; };
}  // namespace detail

/// A parameter that takes an array or a C++ number. It refers to its argument, so never store one.
class Operand {
 public:
  Operand(const NDArray& array) noexcept : array_(&array) {}
  /// A temporary may lend its buffer to the result.
  Operand(NDArray&& array) noexcept : array_(&array), role_(Role::expiring) {}
  Operand(const Scalar& scalar) noexcept : scalar_(scalar) {}
  template <detail::Number T> Operand(T number) noexcept : scalar_(number) {}
  template <detail::ArrayWrapper T> Operand(const T& wrapper) noexcept : Operand(*wrapper) {}

  /// The original may be used again, so a copy neither lends its buffer nor is written to.
  Operand(const Operand& other) noexcept : array_(other.array_), scalar_(other.scalar_) {}
  Operand(Operand&&) noexcept = default;
  Operand& operator=(const Operand&) = delete;

  /// The array, or null for a number.
  const NDArray* array() const noexcept { return array_; }

 private:
  friend detail::Internals;
  friend Operand in_place(const NDArray& x) noexcept;
  enum class Role : std::uint8_t { plain, expiring, destination };

  const NDArray* array_ = nullptr;
  Scalar scalar_;
  Role role_ = Role::plain;
};

/// Makes an element-wise function write its result over this argument: `tanh(in_place(x))`.
inline Operand in_place(const NDArray& x) noexcept {
  Operand operand(x);
  operand.role_ = Operand::Role::destination;
  return operand;
}

}  // namespace ndtape
