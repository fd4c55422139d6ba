#include "formats/npy_stream.hpp"

#include <algorithm>
#include <istream>
#include <ostream>

#include "formats/elements.hpp"
#include "formats/other_formats.hpp"
#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {
namespace {

constexpr std::int64_t magic_and_version_bytes = 8;
constexpr std::int64_t max_header_bytes = std::int64_t{1} << 20;
constexpr std::size_t data_alignment = 64;

Shape reversed(Shape shape) {
  std::ranges::reverse(shape);
  return shape;
}

NDArray with_axes_reversed(const NDArray& x) {
  return restrided(x, {reversed(x.shape()), reversed(x.strides()), raw(x).offset});
}

[[noreturn]] void refuse_converted() {
  refuse("was damaged by a conversion meant for text; copy it again in binary mode");
}

[[noreturn]] void refuse_start(std::string_view start) {
  if (start.find(npy_magic.substr(1)) <= 4) refuse_converted();
  refuse_if_recognised(start);
  refuse("is not in the .npy format: it does not start with \\x93NUMPY");
}

std::string read_header_part(std::istream& stream, std::int64_t count) {
  std::string bytes = read_up_to(stream, count);
  if (std::ssize(bytes) < count) refuse("is truncated: it ends within the header");
  return bytes;
}

}  // namespace

NpyHeader read_npy_header(std::istream& stream) {
  if (stream.fail()) refuse("cannot be read: it is not open, or has failed before");
  const std::string start = read_up_to(stream, std::ssize(npy_magic));
  if (start.empty() || !npy_magic.starts_with(start)) refuse_start(start + read_up_to(stream, telling_bytes));

  const std::string version = read_header_part(stream, 2);
  const int major = static_cast<unsigned char>(version[0]), minor = static_cast<unsigned char>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    refuse("has format version {}.{}; only 1.0, 2.0 and 3.0 are known", major, minor);
  }

  std::int64_t length = 0, weight = 1;
  for (const unsigned char byte : read_header_part(stream, major == 1 ? 2 : 4)) {
    length += byte * weight;
    weight *= 256;
  }
  if (length > max_header_bytes) refuse("claims a header of {} bytes; the limit is {}", length, max_header_bytes);
  const std::string text = read_header_part(stream, length);
  // The final newline has become CR LF, and every element would be read a byte early.
  if (text.ends_with('\r')) refuse_converted();
  return parse_npy_header(text);
}

NDArray read_npy(std::istream& stream) { return read_npy_elements(stream, read_npy_header(stream)); }

NDArray read_npy_elements(std::istream& stream, const NpyHeader& header) {
  if (!header.unsupported.empty()) refuse("holds {}; {}", header.unsupported, header.advice);
  if (header.order == Order::c) return read_elements(stream, header.shape, header.dtype, header.swapped);
  return with_axes_reversed(read_elements(stream, reversed(header.shape), header.dtype, header.swapped));
}

Member member_of(const NpyHeader& header) {
  const bool is_numeric = header.unsupported.empty();
  return {is_numeric ? std::string(to_string(header.dtype)) : header.unsupported, header.shape, is_numeric};
}

NpyWriter::NpyWriter(const NDArray& x) {
  require_data(unnamed, x);
  const NDArray transposed = with_axes_reversed(x);
  const Order order = !x.is_contiguous() && transposed.is_contiguous() ? Order::f : Order::c;
  elements_ = order == Order::f ? transposed : x;

  // Even 64 axes fit the two-byte length of version 1.0.
  std::string text = format_npy_header(x.dtype(), x.shape(), order);
  text.append(data_alignment - 1 - (magic_and_version_bytes + 2 + text.size()) % data_alignment, ' ') += '\n';
  header_ = npy_magic;
  header_ += {1, 0, static_cast<char>(text.size() % 256), static_cast<char>(text.size() / 256)};
  header_ += text;
  announce_read(x);
}

void NpyWriter::write(std::ostream& stream) const {
  stream.write(header_.data(), std::ssize(header_));
  write_elements(stream, raw(elements_));
}

}  // namespace ndtape::detail
