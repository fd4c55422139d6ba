#include "formats/npy_header.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <tuple>
#include <utility>

#include <fmt/format.h>

namespace ndtape::detail {
namespace {

constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';
constexpr char foreign_order = native_order == '<' ? '>' : '<';

/// The ways to name a dtype to NumPy, with C's `long` as 64 bits. NumPy itself writes the first.
struct Spellings {
  DType dtype;
  std::string_view names[6];
};

constexpr Spellings spellings[] = {
    {DType::boolean, {"b1", "?", "bool"}},
    {DType::int8, {"i1", "b", "int8"}},
    {DType::int16, {"i2", "h", "int16"}},
    {DType::int32, {"i4", "i", "int32"}},
    {DType::int64, {"i8", "q", "l", "int64", "int"}},
    {DType::uint8, {"u1", "B", "uint8"}},
    {DType::uint16, {"u2", "H", "uint16"}},
    {DType::uint32, {"u4", "I", "uint32"}},
    {DType::uint64, {"u8", "Q", "L", "uint64"}},
    {DType::float16, {"f2", "e", "float16", "half"}},
    {DType::float32, {"f4", "f", "float32", "single"}},
    {DType::float64, {"f8", "d", "float64", "double", "float"}},
    {DType::complex64, {"c8", "F", "complex64"}},
    {DType::complex128, {"c16", "D", "complex128", "complex"}},
};

/// The start of some text from a file, safe to show on a terminal.
std::string excerpt(std::string_view text) {
  std::string shown(text.substr(0, 24));
  shown.erase(shown.find_last_not_of(" \n") + 1);
  std::ranges::replace_if(
      shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

/// What elements without a dtype are, and the advice.
using Unsupported = std::pair<std::string, std::string_view>;

Unsupported records() { return {"structured records", "save each field as an array of its own, with a numeric dtype"}; }

Unsupported unsupported_dtype(std::string_view name) {
  const auto named = [&](std::string_view what) { return fmt::format("{} ('{}')", what, excerpt(name)); };
  constexpr std::string_view as_numbers = "save it with a numeric dtype";
  const bool is_code = name.find_first_not_of("0123456789", 1) >= name.find('[');
  const char kind = is_code && !name.empty() ? name[0] : '\0';
  if (kind == 'O' || name == "object") return {"Python objects", as_numbers};
  if (kind == 'S' || kind == 'U' || kind == 'a') return {named("strings"), as_numbers};
  if (kind == 'M' || kind == 'm') return {named("datetimes or timedeltas"), "save it as int64"};
  if (kind == 'V') return {named("raw bytes") + ", as NumPy writes types such as bfloat16", "save it as float32"};
  if (kind == 'g' || kind == 'G' || name == "f12" || name == "f16" || name == "c24" || name == "c32") {
    return {named("long doubles"), "save it as float64 or complex128"};
  }
  if (name.find(',') != std::string_view::npos) return records();
  return {fmt::format("the unknown dtype '{}'", excerpt(name)), as_numbers};
}

/// Reads the few Python literals that a header can hold.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    bool has_dtype = false, has_order = false, has_shape = false;
    expect("{");
    read_items("}", [&] {
      const std::string_view key = read_string();
      expect(":");
      if (key == "descr" && !std::exchange(has_dtype, true)) {
        read_dtype(header);
      } else if (key == "fortran_order" && !std::exchange(has_order, true)) {
        header.order = read_order();
      } else if (key == "shape" && !std::exchange(has_shape, true)) {
        header.shape = read_shape();
      } else {
        refuse("has a damaged header: the key '{}' is unknown or repeated", excerpt(key));
      }
    });
    skip_space();
    if (!rest_.empty()) refuse_syntax("its end");
    if (!has_dtype || !has_order || !has_shape) {
      refuse("has a damaged header: '{}' is missing", has_dtype ? (has_order ? "shape" : "fortran_order") : "descr");
    }
    return header;
  }

 private:
  [[noreturn]] void refuse_syntax(std::string_view wanted) const {
    if (rest_.empty()) refuse("has a damaged header: it ends where {} should be", wanted);
    refuse("has a damaged header: expected {} at `{}`", wanted, excerpt(rest_));
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse_syntax(fmt::format("`{}`", token));
  }

  template <class ReadItem> void read_items(std::string_view closer, const ReadItem& read_item) {
    while (!accept(closer)) {
      read_item();
      if (!accept(",")) return expect(closer);
    }
  }

  std::string_view read_string() {
    accept("u");  // Python 2 marks Unicode strings.
    const bool quoted = rest_.starts_with('\'') || rest_.starts_with('"');
    const std::size_t end = quoted ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) refuse_syntax("a string");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  /// Passes over the fields of a record, whose first bracket has been read. Their names may hold any character.
  void skip_fields() {
    char quote = '\0';
    for (int depth = 1; depth > 0; rest_.remove_prefix(1)) {
      if (rest_.empty()) refuse_syntax("the end of its fields");
      const char c = rest_[0];
      if (quote != '\0') {
        if (c == '\\' && rest_.size() > 1) rest_.remove_prefix(1);
        if (c == quote) quote = '\0';
      } else if (c == '\'' || c == '"') {
        quote = c;
      } else {
        depth += (c == '[' || c == '(' || c == '{') - (c == ']' || c == ')' || c == '}');
      }
    }
  }

  void read_dtype(NpyHeader& header) {
    if (accept("[") || accept("(") || accept("{")) {
      skip_fields();
      std::tie(header.unsupported, header.advice) = records();
      return;
    }
    std::string_view name = read_string();
    header.swapped = name.starts_with(foreign_order);
    if (name.find_first_of("<>=|") == 0) name.remove_prefix(1);
    const auto* found = std::ranges::find_if(
        spellings, [&](const Spellings& entry) { return !name.empty() && std::ranges::count(entry.names, name) > 0; });
    if (found == std::end(spellings)) {
      std::tie(header.unsupported, header.advice) = unsupported_dtype(name);
    } else {
      header.dtype = found->dtype;
    }
  }

  Order read_order() {
    if (accept("True")) return Order::f;
    if (accept("False")) return Order::c;
    refuse_syntax("True or False");
  }

  Shape read_shape() {
    Shape shape;
    expect("(");
    read_items(")", [&] {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0) refuse_syntax("a size from 0 to 2^63 - 1");
      if (shape.rank() == max_rank) refuse("has more than the {} axes that an array can have", max_rank);
      shape.push_back(size);
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      accept("L");  // Python 2 marks long integers.
    });
    return shape;
  }

  std::string_view rest_;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view text) { return HeaderParser(text).parse(); }

std::string format_npy_header(DType dtype, const Shape& shape, Order order) {
  const auto* found = std::ranges::find(spellings, dtype, &Spellings::dtype);
  if (found == std::end(spellings)) {
    refuse("the .npy format has no {}; save astype(DType::float32), which loses nothing", dtype);
  }
  return fmt::format("{{'descr': '{}{}', 'fortran_order': {}, 'shape': ({}{}), }}",
                     item_size(dtype) == 1 ? '|' : native_order, found->names[0], order == Order::f ? "True" : "False",
                     fmt::join(shape, ", "), shape.rank() == 1 ? "," : "");
}

}  // namespace ndtape::detail
