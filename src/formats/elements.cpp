#include "formats/elements.hpp"

#include <algorithm>
#include <istream>
#include <optional>
#include <ostream>
#include <vector>

#include "formats/files.hpp"
#include "runtime/copy.hpp"

namespace ndtape::detail {
namespace {

constexpr std::int64_t block_bytes = std::int64_t{1} << 20;

std::int64_t read_into(std::istream& stream, char* bytes, std::int64_t count) {
  without_stream_exceptions([&] { stream.read(bytes, count); });
  if (stream.bad()) refuse("could not be read: there was an input error");
  return stream.gcount();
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

}  // namespace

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

std::string_view ElementBlocks::next() {
  const std::int64_t width = item_size(x_.dtype);
  if (done_ == x_.size) return {};
  // Booleans go through the buffer, which gives them as 0 and 1.
  if (x_.contiguous && x_.dtype != DType::boolean) {
    done_ = x_.size;
    return {x_.bytes(), static_cast<std::size_t>(x_.size * width)};
  }
  if (!buffer_.defined()) buffer_ = allocate({std::min(x_.size, block_bytes / width)}, x_.dtype);

  // From the last axis to the first, each takes as much as the buffer still has room for.
  const Ints index = unravel(done_, x_.shape);
  RawArray part = x_;
  std::int64_t room = buffer_.size();
  for (int axis = x_.shape.rank() - 1; axis >= 0; --axis) {
    part.shape[axis] = std::clamp<std::int64_t>(room, 1, x_.shape[axis] - index[axis]);
    part.offset += index[axis] * x_.strides[axis];
    room /= x_.shape[axis];
  }
  describe_view(part);
  const RawArray packed{{part.shape, contiguous_strides(part.shape)}, raw(buffer_).base, part.size, part.dtype};
  convert_elements(packed, part);
  done_ += part.size;
  return {packed.bytes(), static_cast<std::size_t>(part.size * width)};
}

void write_elements(std::ostream& stream, const RawArray& x) {
  ElementBlocks blocks(x);
  for (std::string_view block; stream && !(block = blocks.next()).empty();) {
    stream.write(block.data(), static_cast<std::streamsize>(block.size()));
  }
}

}  // namespace ndtape::detail
