// Which of an array's elements are shown, and where.

#include "ndtape/core/print.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>
#include <vector>

#include <fmt/format.h>

#include "ndtape/dispatch/symbol.hpp"
#include "runtime/arena.hpp"
#include "runtime/float_text.hpp"

namespace ndtape {
namespace detail {
namespace {

constexpr int line_width = 75;
constexpr std::int64_t most_shown_whole = 1000;
// Three at each end of four axes. NumPy has no such limit, and would print all of an array of shape [2] * 40.
constexpr std::int64_t most_in_summary = 1296;

/// How many entries are shown at each end of an axis.
struct Ends {
  std::int64_t size, front, back;

  std::int64_t count() const { return front + back; }
  std::int64_t index(std::int64_t shown) const { return shown < front ? shown : size - count() + shown; }
};

std::int64_t count_shown(const std::vector<Ends>& axes) {
  std::int64_t count = 1;
  for (const Ends& axis : axes) count *= axis.count();
  return count;
}

std::vector<Ends> choose_ends(const NDArray& x) {
  std::vector<Ends> axes;
  for (const std::int64_t size : x.shape()) {
    axes.push_back(x.size() > most_shown_whole && size > 6 ? Ends{size, 3, 3} : Ends{size, size, 0});
  }
  for (const std::int64_t back : {1, 0}) {
    for (Ends& axis : axes) {
      if (axis.count() > 1 + back && count_shown(axes) > most_in_summary) axis = {axis.size, 1, back};
    }
  }
  return axes;
}

template <class T> std::vector<T> shown_elements(const NDArray& x, const std::vector<Ends>& axes) {
  std::vector<T> elements;
  Ints indices = x.shape();
  for (std::int64_t i = 0, count = count_shown(axes); i < count; ++i) {
    std::int64_t rest = i;
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      indices[axis] = axes[axis].index(rest % axes[axis].count());
      rest /= axes[axis].count();
    }
    elements.push_back(x.at<T>(indices));
  }
  return elements;
}

template <class T> std::vector<std::string> aligned_integers(const std::vector<T>& values) {
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  const std::size_t width = std::max(fmt::to_string(*least).size(), fmt::to_string(*most).size());
  std::vector<std::string> words;
  words.reserve(values.size());
  for (const T value : values) words.push_back(fmt::format("{:{}}", value, width));
  return words;
}

std::vector<std::string> aligned_complexes(const std::vector<std::complex<double>>& values, DType part_dtype,
                                           NumberStyle style) {
  std::vector<double> real, imaginary;
  for (const std::complex<double>& value : values) {
    real.push_back(value.real());
    imaginary.push_back(value.imag());
  }
  std::vector<std::string> words = aligned_floats(real, part_dtype, style, false);
  std::vector<std::string> tails = aligned_floats(imaginary, part_dtype, style, true);
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] += tails[i].insert(tails[i].find_last_not_of(' ') + 1, 1, 'j');
  return words;
}

/// Each number in a notation of its own.
std::vector<std::string> significant_digits(const std::vector<std::complex<double>>& values, bool complex,
                                            int precision) {
  const int digits = precision < 0 ? 6 : std::max(precision, 1);
  const auto unsigned_nan = [](double part) { return std::isnan(part) ? std::abs(part) : part; };
  std::vector<std::string> words;
  std::size_t width = 0;
  for (const std::complex<double>& value : values) {
    std::string& word = words.emplace_back(fmt::format("{:.{}g}", unsigned_nan(value.real()), digits));
    if (complex) word += fmt::format("{:+.{}g}j", unsigned_nan(value.imag()), digits);
    width = std::max(width, word.size());
  }
  for (std::string& word : words) word.insert(0, width - word.size(), ' ');
  return words;
}

std::vector<std::string> shown_words(const NDArray& x, const std::vector<Ends>& axes, NumberStyle style) {
  const DType dtype = x.dtype();
  if (is_inexact(dtype) && style.notation == 'g')
    return significant_digits(shown_elements<std::complex<double>>(x, axes), is_complex(dtype), style.precision);
  if (is_complex(dtype)) {
    return aligned_complexes(shown_elements<std::complex<double>>(x, axes), real_dtype(dtype), style);
  }
  if (is_floating(dtype)) return aligned_floats(shown_elements<double>(x, axes), dtype, style, false);
  if (is_unsigned(dtype)) return aligned_integers(shown_elements<std::uint64_t>(x, axes));
  if (is_integer(dtype)) return aligned_integers(shown_elements<std::int64_t>(x, axes));
  std::vector<std::string> words;
  for (const bool value : shown_elements<bool>(x, axes)) words.emplace_back(value ? " True" : "False");
  return words;
}

/// Puts words into nested brackets.
class Page {
 public:
  Page(std::vector<Ends> axes, std::vector<std::string> words) : axes_(std::move(axes)), words_(std::move(words)) {}

  std::string write() && {
    write_axis(0);
    return std::move(text_);
  }

 private:
  void write_axis(std::size_t axis) {
    const Ends& ends = axes_[axis];
    const std::size_t inner_axes = axes_.size() - 1 - axis;
    const bool has_gap = ends.count() < ends.size;
    text_ += '[';
    for (std::int64_t entry = 0; entry < ends.count() + (has_gap ? 1 : 0); ++entry) {
      const bool is_gap = has_gap && entry == ends.front;
      if (inner_axes == 0) {
        write_word(is_gap ? "..." : words_[next_word_++], entry == 0);
        continue;
      }
      if (entry > 0) break_line(inner_axes, axis + 1);
      if (is_gap) {
        text_ += "...";
      } else {
        write_axis(axis + 1);
      }
    }
    text_ += ']';
  }

  void write_word(std::string_view word, bool opens_row) {
    if (!opens_row) {
      // Every line leaves room for all the closing brackets.
      const bool fits = text_.size() - line_start_ + 1 + word.size() + axes_.size() <= line_width;
      if (fits) {
        text_ += ' ';
      } else {
        break_line(1, axes_.size());
      }
    }
    text_ += word;
  }

  void break_line(std::size_t breaks, std::size_t indent) {
    text_.erase(text_.find_last_not_of(' ') + 1);
    text_.append(breaks, '\n');
    line_start_ = text_.size();
    text_.append(indent, ' ');
  }

  std::vector<Ends> axes_;
  std::vector<std::string> words_;
  std::size_t next_word_ = 0, line_start_ = 0;
  std::string text_;
};

}  // namespace

void refuse_format(const char* cause) { throw fmt::format_error(cause); }

std::string format_array(const NDArray& x, NumberStyle style) {
  if (!x.defined()) return "undefined";
  if (const detail::Symbol* symbol = detail::symbol_of(x))
    return fmt::format("{} ({} {})", symbol->name(), x.dtype(), x.shape());
  if (x.is_stale()) return fmt::format("stale ({} {}): it {}", x.dtype(), x.shape(), why_stale(storage(x)));
  if (x.size() == 0) return "[]";
  if (x.rank() == 0) {
    if (is_inexact(x.dtype()) && style.notation != 'g')
      return lone_number(x.item<std::complex<double>>(), x.dtype(), style);
    if (x.dtype() == DType::boolean) return x.item<bool>() ? "True" : "False";
    return shown_words(x, {}, style).front();
  }
  const std::vector<Ends> axes = choose_ends(x);
  return Page(axes, shown_words(x, axes, style)).write();
}

}  // namespace detail

std::string to_string(const NDArray& x) { return detail::format_array(x, {}); }

std::ostream& operator<<(std::ostream& stream, const NDArray& x) { return stream << to_string(x); }

}  // namespace ndtape
