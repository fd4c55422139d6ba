#include <cmath>

#include "backends/reference/arithmetic.hpp"

namespace ndtape::detail::reference {
namespace {

template <class T> bool is_infinite(T x) { return std::isinf(std::real(x)) || std::isinf(std::imag(x)); }

void add_comparisons(const OpTable& table) {
  add_map(table, "equal", computed_types, []<class T>(T a, T b) { return a == b; });
  add_map(table, "not_equal", computed_types, []<class T>(T a, T b) { return a != b; });
  add_map(table, "less", ordered_types, []<class T>(T a, T b) { return a < b; });
  add_map(table, "less_equal", ordered_types, []<class T>(T a, T b) { return a <= b; });
  add_map(table, "greater", ordered_types, []<class T>(T a, T b) { return a > b; });
  add_map(table, "greater_equal", ordered_types, []<class T>(T a, T b) { return a >= b; });
  add_map(table, "isnan", computed_types, []<class T>(T x) { return is_nan(x); });
  add_map(table, "isinf", computed_types, []<class T>(T x) { return is_infinite(x); });
  add_map(table, "isfinite", computed_types, []<class T>(T x) { return !is_nan(x) && !is_infinite(x); });
  add_map(table, "signbit", ordered_types, []<class T>(T x) { return std::signbit(static_cast<double>(x)); });
  add_kernel(table, "where", all_types, []<class T>(T, const KernelCall& call) {
    map_elements<bool, T, T>(call, [](bool condition, T a, T b) { return condition ? a : b; });
  });
}

void add_bits(const OpTable& table) {
  constexpr auto bit_types = boolean_types + integer_types;
  add_map(table, "bitwise_and", bit_types, []<class T>(T a, T b) { return static_cast<T>(a & b); });
  add_map(table, "bitwise_or", bit_types, []<class T>(T a, T b) { return static_cast<T>(a | b); });
  add_map(table, "bitwise_xor", bit_types, []<class T>(T a, T b) { return static_cast<T>(a ^ b); });
  add_map(table, "bitwise_invert", integer_types, []<class T>(T x) { return static_cast<T>(~x); });
  add_map(table, "bitwise_invert", boolean_types, [](bool x) { return !x; });
  add_map(table, "bitwise_left_shift", integer_types, []<class T>(T a, T count) { return shifted_left(a, count); });
  add_map(table, "bitwise_right_shift", integer_types, []<class T>(T a, T count) { return shifted_right(a, count); });
}

}  // namespace

void add_logic(const OpTable& table) {
  add_comparisons(table);
  add_bits(table);
  add_map(table, "logical_and", computed_types, []<class T>(T a, T b) { return a != T{} && b != T{}; });
  add_map(table, "logical_or", computed_types, []<class T>(T a, T b) { return a != T{} || b != T{}; });
  add_map(table, "logical_xor", computed_types, []<class T>(T a, T b) { return (a != T{}) != (b != T{}); });
  add_map(table, "logical_not", computed_types, []<class T>(T x) { return x == T{}; });
}

}  // namespace ndtape::detail::reference
