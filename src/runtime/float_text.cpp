// NumPy's choice of digits and notation for floating-point elements.

#include "runtime/float_text.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include <fmt/format.h>

namespace ndtape::detail {
namespace {

constexpr int default_precision = 8;
constexpr int printf_precision = 6;
constexpr int every_digit = std::numeric_limits<int>::max();
constexpr double smallest_positional = 1e-4;

/// A number's text, split around the point. Where it is not finite, `whole` is all of it.
struct Parts {
  std::string whole, fraction, exponent;
};

double rounded_to(DType dtype, double value) {
  if (dtype == DType::float16) return Float16(value);
  if (dtype == DType::bfloat16) return BFloat16(value);
  return dtype == DType::float32 ? static_cast<float>(value) : value;
}

/// The number of fewest digits that `dtype` rounds to `value`.
double simplest(double value, DType dtype) {
  if (dtype == DType::float64) return value;
  for (int digits = 0; digits < std::numeric_limits<float>::max_digits10; ++digits) {
    // A power of two attracts more from above than from below, so the nearest decimal may miss where the next hits.
    for (const double start : {value, value * (1 + epsilon(dtype) / 8)}) {
      const std::string text = fmt::format("{:.{}e}", start, digits);
      double candidate = 0;
      std::from_chars(text.data(), text.data() + text.size(), candidate);
      if (rounded_to(dtype, candidate) == value) return candidate;
    }
  }
  return value;
}

Parts split(std::string_view text) {
  const std::size_t mark = std::min(text.find('e'), text.size()), point = std::min(text.find('.'), mark);
  return {std::string(text.substr(0, point)), std::string(point < mark ? text.substr(point + 1, mark - point - 1) : ""),
          std::string(text.substr(mark))};
}

Parts with_exactly(int digits, double value, bool scientific) {
  return split(scientific ? fmt::format("{:.{}e}", value, digits) : fmt::format("{:.{}f}", value, digits));
}

/// The fewest digits that identify `value` within its dtype, or it rounded to `digits` if that takes more.
Parts with_at_most(int digits, double value, DType dtype, bool scientific) {
  char text[64];
  const auto notation = scientific ? std::chars_format::scientific : std::chars_format::fixed;
  Parts parts = split({text, std::to_chars(text, std::end(text), simplest(value, dtype), notation).ptr});
  if (std::ssize(parts.fraction) > digits) parts = with_exactly(digits, value, scientific);
  parts.fraction.erase(parts.fraction.find_last_not_of('0') + 1);
  return parts;
}

/// From here on, positional notation would show digits that the dtype does not hold.
double positional_limit(DType dtype, double for_float64) {
  if (is_half(dtype)) return 1e3;
  return dtype == DType::float32 ? 1e6 : for_float64;
}

bool needs_exponents(const std::vector<double>& values, DType dtype) {
  double least = HUGE_VAL, most = 0;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
  }
  return most >= positional_limit(dtype, 1e8) || least < rounded_to(dtype, smallest_positional) ||
         rounded_to(dtype, most / least) > 1e3;
}

Parts not_finite(double value) { return {std::isnan(value) ? "nan" : fmt::format("{}", value), "", ""}; }

std::vector<Parts> choose_digits(const std::vector<double>& values, DType dtype, NumberStyle style) {
  const auto each = [&](const auto& write) {
    std::vector<Parts> parts;
    parts.reserve(values.size());
    for (const double value : values) parts.push_back(std::isfinite(value) ? write(value) : not_finite(value));
    return parts;
  };
  if (style.notation != 0) {
    const int digits = style.precision < 0 ? printf_precision : style.precision;
    return each([&](double value) { return with_exactly(digits, value, style.notation == 'e'); });
  }
  const bool scientific = needs_exponents(values, dtype);
  const int most = style.precision < 0 ? default_precision : style.precision;
  std::vector<Parts> shortest = each([&](double value) { return with_at_most(most, value, dtype, scientific); });
  if (!scientific) return shortest;

  std::size_t digits = 0;
  for (const Parts& parts : shortest) digits = std::max(digits, parts.fraction.size());
  return each([&](double value) {
    Parts parts = with_at_most(most, value, dtype, true);
    return parts.fraction.size() == digits ? parts : with_exactly(static_cast<int>(digits), value, true);
  });
}

/// `whole_suffix` follows a whole number in positional notation.
std::string lone_float(double value, DType dtype, NumberStyle style, std::string_view whole_suffix) {
  if (!std::isfinite(value)) return not_finite(value).whole;
  const double size = std::abs(value);
  const bool scientific = size != 0 && (size < smallest_positional || size >= positional_limit(dtype, 1e16));
  const Parts parts = style.notation != 0
                          ? choose_digits({value}, dtype, style).front()
                          : with_at_most(style.precision < 0 ? every_digit : style.precision, value, dtype, scientific);
  if (!parts.fraction.empty()) return fmt::format("{}.{}{}", parts.whole, parts.fraction, parts.exponent);
  return parts.whole + (parts.exponent.empty() && style.notation == 0 ? std::string(whole_suffix) : parts.exponent);
}

}  // namespace

std::vector<std::string> aligned_floats(const std::vector<double>& values, DType dtype, NumberStyle style,
                                        bool plus_sign) {
  std::vector<Parts> numbers = choose_digits(values, dtype, style);
  std::size_t whole = 0, fraction = 0, exponent = 0, special = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    Parts& number = numbers[i];
    if (plus_sign && number.whole[0] != '-') number.whole.insert(0, 1, '+');
    std::size_t& widest = std::isfinite(values[i]) ? whole : special;
    widest = std::max(widest, number.whole.size());
    fraction = std::max(fraction, number.fraction.size());
    exponent = std::max(exponent, number.exponent.size());
  }

  const std::size_t width = std::max(whole + 1 + fraction + exponent, special);
  std::vector<std::string> words;
  for (std::size_t i = 0; i < values.size(); ++i) {
    Parts& number = numbers[i];
    if (std::isfinite(values[i])) {
      if (exponent > 0) number.exponent.insert(2, exponent - number.exponent.size(), '0');
      number.whole += fmt::format(".{:<{}}{}", number.fraction, fraction, number.exponent);
    }
    words.push_back(fmt::format("{:>{}}", number.whole, width));
  }
  return words;
}

std::string lone_number(std::complex<double> value, DType dtype, NumberStyle style) {
  if (!is_complex(dtype)) return lone_float(value.real(), dtype, style, ".0");
  const std::string imaginary = lone_float(value.imag(), real_dtype(dtype), style, "");
  if (value.real() == 0 && !std::signbit(value.real())) return imaginary + "j";
  const std::string real = lone_float(value.real(), real_dtype(dtype), style, "");
  return fmt::format("({}{}{}j)", real, imaginary[0] == '-' ? "" : "+", imaginary);
}

}  // namespace ndtape::detail
