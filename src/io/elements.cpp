#include "io/elements.hpp"

#include <algorithm>
#include <istream>
#include <optional>
#include <ostream>
#include <vector>

#include "kernels/copy.hpp"

namespace ndtape::detail {
namespace {

constexpr std::int64_t block_bytes = std::int64_t{1} << 20;

std::int64_t read_into(std::istream& stream, char* bytes, std::int64_t count) {
  try {
    stream.read(bytes, count);
  } catch (const std::ios::failure&) {
    // The caller has asked the stream for exceptions. Its state tells the same story.
  }
  if (stream.bad()) refuse("could not be read: there was an input error");
  return stream.gcount();
}

/// Nothing where the stream cannot seek.
std::optional<std::int64_t> bytes_left(std::istream& stream) {
  std::streambuf& buffer = *stream.rdbuf();
  try {
    const std::streamoff here = buffer.pubseekoff(0, std::ios::cur, std::ios::in);
    const std::streamoff end = here < 0 ? here : std::streamoff(buffer.pubseekoff(0, std::ios::end, std::ios::in));
    if (end < 0) return std::nullopt;
    if (buffer.pubseekpos(here, std::ios::in) != here) refuse("could not be read: a seek failed");
    return end - here;
  } catch (const std::ios::failure&) {
    // Decompressing streams tend to say so this way.
    return std::nullopt;
  }
}

NDArray allocate_to_load(const Shape& shape, DType dtype) {
  try {
    return allocate(shape, dtype);
  } catch (const Error& error) {
    refuse("cannot be loaded: {}", error.cause());
  }
}

std::int64_t byte_count(const Shape& shape, DType dtype) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  std::int64_t bytes = item_size(dtype);
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) refuse("claims more {} elements than any file can hold", dtype);
  }
  return bytes;
}

NDArray read_unconverted(std::istream& stream, const Shape& shape, DType dtype) {
  const std::int64_t bytes = byte_count(shape, dtype);
  const auto require = [&](std::int64_t present) {
    if (present >= bytes) return;
    refuse("is truncated: its {} {} elements take {} bytes, but only {} follow the header", bytes / item_size(dtype),
           dtype, bytes, present);
  };

  // What cannot be measured has to arrive before its size is believed.
  std::vector<std::string> early_blocks;
  std::int64_t early = 0;
  if (bytes > block_bytes) {
    const std::optional<std::int64_t> left = bytes_left(stream);
    while (!left && early < bytes && stream) {
      early += std::ssize(early_blocks.emplace_back(read_up_to(stream, std::min(block_bytes, bytes - early))));
    }
    require(left.value_or(early));
  }

  NDArray x = allocate_to_load(shape, dtype);
  char* next = raw(x).bytes();
  for (std::string& block : early_blocks) {
    next = std::ranges::copy(block, next).out;
    std::string().swap(block);
  }
  if (early < bytes) require(read_into(stream, next, bytes));
  return x;
}

template <int Width> void reverse_each(char* bytes, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += Width) std::reverse(bytes + i, bytes + i + Width);
}

/// Splits `part` along `axis` and the later axes until the pieces fit the buffer.
void write_in_blocks(std::ostream& stream, RawArray part, int axis, const RawArray& buffer) {
  if (part.size <= buffer.size) {
    const RawArray packed{{part.shape, contiguous_strides(part.shape)}, buffer.base, part.size, part.dtype};
    convert_elements(packed, part);
    stream.write(packed.bytes(), part.size * item_size(part.dtype));
    return;
  }
  const std::int64_t count = part.shape[axis], start = part.offset;
  const std::int64_t step = std::max<std::int64_t>(1, buffer.size / (part.size / count));
  for (std::int64_t first = 0; first < count && stream; first += step) {
    part.shape[axis] = std::min(step, count - first);
    part.offset = start + first * part.strides[axis];
    describe_view(part);
    write_in_blocks(stream, part, axis + 1, buffer);
  }
}

}  // namespace

std::string read_up_to(std::istream& stream, std::int64_t count) {
  std::string bytes(static_cast<std::size_t>(count), '\0');
  bytes.resize(static_cast<std::size_t>(read_into(stream, bytes.data(), count)));
  return bytes;
}

NDArray read_elements(std::istream& stream, const Shape& shape, DType dtype, bool swapped) {
  NDArray x = read_unconverted(stream, shape, dtype);
  char* const bytes = raw(x).bytes();
  const std::int64_t count = x.size() * item_size(dtype), width = item_size(real_dtype(dtype));
  if (swapped && width == 2) reverse_each<2>(bytes, count);
  if (swapped && width == 4) reverse_each<4>(bytes, count);
  if (swapped && width == 8) reverse_each<8>(bytes, count);
  // Any byte but 0 means true in a file, while a C++ bool must be 0 or 1.
  if (dtype == DType::boolean) std::transform(bytes, bytes + count, bytes, [](char byte) { return byte != 0; });
  return x;
}

void write_elements(std::ostream& stream, const RawArray& x) {
  if (x.contiguous) {
    if (x.size > 0) stream.write(x.bytes(), x.size * item_size(x.dtype));
    return;
  }
  const NDArray buffer = allocate({std::min(x.size, block_bytes / item_size(x.dtype))}, x.dtype);
  write_in_blocks(stream, x, 0, raw(buffer));
}

}  // namespace ndtape::detail
