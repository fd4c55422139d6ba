#pragma once

#include <cstdint>

namespace ndtape {

/// The element of a float16 array: IEEE 754 binary16. Arithmetic goes through float.
class Float16 {
 public:
  Float16() = default;
  explicit Float16(double value) noexcept;
  operator float() const noexcept;

 private:
  std::uint16_t bits_;
};

/// The element of a bfloat16 array: the upper half of a float. Arithmetic goes through float.
class BFloat16 {
 public:
  BFloat16() = default;
  explicit BFloat16(double value) noexcept;
  operator float() const noexcept;

 private:
  std::uint16_t bits_;
};

}  // namespace ndtape
