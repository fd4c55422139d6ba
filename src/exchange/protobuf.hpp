#pragma once

// Reading protobuf messages. Everything is a view of the model's bytes, and damage is refused with an Error.

#include <cstdint>
#include <string_view>
#include <vector>

#include "ndtape/core/function_ref.hpp"

namespace ndtape::detail::importing {

/// One field of a message. Each reader refuses a field that is encoded as something else.
class Field {
 public:
  enum class Wire : std::uint8_t { varint, fixed64, fixed32, bytes };

  Field(std::uint32_t tag, Wire wire, std::uint64_t bits, std::string_view bytes)
      : tag_(tag), wire_(wire), bits_(bits), bytes_(bytes) {}

  std::uint32_t tag() const noexcept { return tag_; }
  Wire wire() const noexcept { return wire_; }

  /// Any integer, boolean or enumeration.
  std::int64_t integer() const;
  float real() const;
  /// A string, bytes or a nested message.
  std::string_view bytes() const;

  /// These read a repeated field, packed or not.
  void append_to(std::vector<std::int64_t>& values) const;
  void append_to(std::vector<float>& values) const;
  void append_to(std::vector<double>& values) const;

 private:
  void require(Wire wire) const;
  template <class T> void append_fixed(std::vector<T>& values, Wire single) const;

  std::uint32_t tag_;
  Wire wire_;
  std::uint64_t bits_;
  std::string_view bytes_;
};

void for_each_field(std::string_view message, FunctionRef<void(const Field&)> visit);

/// For readers that recurse: refuses a `depth` that could exhaust the stack.
void check_nesting(int depth);

}  // namespace ndtape::detail::importing
