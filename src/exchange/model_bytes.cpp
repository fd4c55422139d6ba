#include "exchange/model_bytes.hpp"

#include <algorithm>
#include <cstring>

#include <sys/mman.h>

#include "formats/files.hpp"
#include "formats/names.hpp"
#include "runtime/pages.hpp"

namespace ndtape::detail::importing {
namespace {

constexpr std::size_t release_step = std::size_t{1} << 20;
constexpr std::size_t least_released = std::size_t{1} << 14;
/// Protobuf's own limit. Larger ONNX models keep their weights in other files.
constexpr std::int64_t most_model_bytes = (std::int64_t{1} << 31) - 1;

void check_model_size(std::int64_t size) {
  if (size == 0) refuse("is empty");
  if (size > most_model_bytes) refuse("is larger than 2 GiB, which no protobuf message can be");
}

void check_known_mistakes(std::string_view start) {
  if (start.starts_with("version https://git-lfs"))
    refuse("is a Git LFS pointer; `git lfs pull` fetches the real file");
  if (start.starts_with("PK\3\4")) refuse("is a zip archive; unpack it, or export a PyTorch checkpoint to ONNX");
  if (start.starts_with("\x1f\x8b")) refuse("is compressed with gzip; gunzip it first");
}

}  // namespace

ModelBytes::ModelBytes(std::span<const std::byte> bytes)
    : view_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {
  speaking_of("the model", [&] {
    check_model_size(std::ssize(view_));
    check_known_mistakes(view_);
  });
}

// The file is read, not mapped, because a mapped file that someone shortens ends the process.
ModelBytes::ModelBytes(const std::string& path) {
  std::ifstream file = open_file(path);
  speaking_of(shown(path), [&] {
    const std::int64_t size = file_size(file);
    check_model_size(size);
    const auto length = static_cast<std::size_t>(size);
    void* memory = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) refuse("does not fit in memory");
    view_ = {static_cast<const char*>(memory), length};
    try {
      if (!file.read(static_cast<char*>(memory), size)) refuse("could not be read to its end");
      check_known_mistakes(view_);
    } catch (...) {
      ::munmap(memory, length);
      throw;
    }
    mapping_ = memory;
  });
}

ModelBytes::~ModelBytes() {
  if (mapping_ != nullptr) ::munmap(mapping_, view_.size());
}

NDArray ModelBytes::elements(std::string_view bytes, const Shape& shape, DType dtype) {
  const std::int64_t count = element_count(shape), width = item_size(dtype);
  if (std::ssize(bytes) % width != 0 || std::ssize(bytes) / width != count)
    refuse("{} {} cannot be made of {} bytes", dtype, shape, bytes.size());
  const bool releases = mapping_ != nullptr && bytes.size() >= least_released &&
                        std::greater_equal()(bytes.data(), view_.data()) &&
                        std::less()(bytes.data(), view_.data() + view_.size());
  if (const auto found = taken_.find(bytes.data()); found != taken_.end()) return found->second;

  NDArray x = allocate(shape, dtype);
  char* const target = raw(x).bytes();
  const char* kept = bytes.data();
  for (std::size_t done = 0; done < bytes.size(); done += release_step) {
    const std::size_t step = std::min(release_step, bytes.size() - done);
    std::memcpy(target + done, bytes.data() + done, step);
    if (releases) kept = release_pages(kept, bytes.data() + done + step);
  }
  // Any byte but 0 means true in a file, while a C++ bool must be 0 or 1.
  if (dtype == DType::boolean) std::transform(target, target + count, target, [](char byte) { return byte != 0; });
  if (releases) taken_.emplace(bytes.data(), x);
  return x;
}

Shape stored_shape(const std::vector<std::int64_t>& sizes) {
  if (std::ssize(sizes) > max_rank) refuse("an array has at most {} axes, not {}", max_rank, sizes.size());
  Shape shape(sizes);
  if (std::ranges::any_of(sizes, [](std::int64_t size) { return size < 0; }))
    refuse("the shape {} has a negative size", shape);
  if (element_count(shape) > std::int64_t{1} << 58) refuse("the shape {} has too many elements", shape);
  return shape;
}

NDArray from_integers(const std::vector<std::int64_t>& values, const Shape& shape, DType dtype) {
  if (std::ssize(values) != element_count(shape) || is_complex(dtype))
    refuse("{} {} cannot be made of {} integers", dtype, shape, values.size());
  NDArray x = allocate(shape, dtype);
  char* next = raw(x).bytes();
  for (const std::int64_t value : values) {
    const std::int64_t bits = dtype == DType::boolean ? value != 0 : value;
    std::memcpy(next, &bits, static_cast<std::size_t>(item_size(dtype)));
    next += item_size(dtype);
  }
  return x;
}

}  // namespace ndtape::detail::importing
