#pragma once

// Reads the IDX files that MNIST and Fashion-MNIST come in.

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <ndtape/core/from_values.hpp>
#include <zlib.h>

namespace idx {

[[noreturn]] inline void refuse(const std::filesystem::path& path, const std::string& cause) {
  throw std::runtime_error(fmt::format("\"{}\" {}", path.string(), cause));
}

/// A file of bytes, gzipped or not.
class Input {
 public:
  explicit Input(const std::filesystem::path& path) : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) refuse(path, fmt::format("cannot be opened: {}", std::strerror(errno)));
  }

  /// The next `count` bytes, or all that are left. Memory grows with what arrives, whatever a header claims.
  std::vector<std::uint8_t> read_up_to(std::int64_t count) {
    std::vector<std::uint8_t> bytes, block(1 << 16);
    while (std::ssize(bytes) < count) {
      const auto wanted = static_cast<unsigned>(std::min<std::int64_t>(count - std::ssize(bytes), std::ssize(block)));
      const int got = gzread(file_.get(), block.data(), wanted);
      int status = Z_OK;
      gzerror(file_.get(), &status);
      if (status == Z_BUF_ERROR) refuse(path_, "is truncated: its gzip data ends early");
      if (status == Z_ERRNO) refuse(path_, fmt::format("cannot be read: {}", std::strerror(errno)));
      if (status != Z_OK) refuse(path_, "is damaged: its gzip data is not valid");
      if (got == 0) break;
      bytes.insert(bytes.end(), block.begin(), block.begin() + got);
    }
    return bytes;
  }

  std::vector<std::uint8_t> read(std::int64_t count, const char* part) {
    std::vector<std::uint8_t> bytes = read_up_to(count);
    if (std::ssize(bytes) < count) {
      refuse(path_, fmt::format("is truncated: it has {} of the {} bytes of its {}", bytes.size(), count, part));
    }
    return bytes;
  }

 private:
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

/// An IDX file of unsigned bytes with this many axes, as a uint8 array.
inline ndtape::NDArray read(const std::filesystem::path& path, std::uint8_t rank) {
  Input input(path);
  constexpr std::uint8_t unsigned_bytes = 8;
  if (input.read(4, "header") != std::vector<std::uint8_t>{0, 0, unsigned_bytes, rank}) {
    refuse(path, fmt::format("is not an IDX file of bytes with rank {}", rank));
  }
  ndtape::Shape shape;
  std::int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) {
    std::int64_t size = 0;
    for (const std::uint8_t byte : input.read(4, "header")) size = size * 256 + byte;
    if (size == 0) refuse(path, "holds no data");
    if (__builtin_mul_overflow(count, size, &count)) refuse(path, "claims more data than any file can hold");
    shape.push_back(size);
  }
  const std::vector<std::uint8_t> bytes = input.read(count, "data");
  if (!input.read_up_to(1).empty()) refuse(path, fmt::format("has more data than its shape {} takes", shape));
  return ndtape::array(bytes, shape);
}

/// The file such as "train-images-idx3-ubyte", under any of the names that it goes by.
inline std::filesystem::path find(const std::filesystem::path& folder, const std::string& stem, int rank) {
  for (const char separator : {'-', '.'}) {
    for (const char* extension : {"", ".gz"}) {
      std::filesystem::path path = folder / fmt::format("{}{}idx{}-ubyte{}", stem, separator, rank, extension);
      if (std::filesystem::is_regular_file(path)) return path;
    }
  }
  if (!std::filesystem::is_directory(folder)) refuse(folder, "is not a folder");
  refuse(folder, fmt::format("has no file {}-idx{}-ubyte, with or without .gz", stem, rank));
}

inline constexpr std::int64_t side = 28, classes = 10;

/// Images of [count, side, side] and labels of [count], both uint8.
struct Examples {
  ndtape::NDArray images, labels;
};

/// `split` is "train" or "t10k".
inline Examples read_examples(const std::filesystem::path& folder, const std::string& split) {
  const auto images_path = find(folder, split + "-images", 3), labels_path = find(folder, split + "-labels", 1);
  const ndtape::NDArray images = read(images_path, 3), labels = read(labels_path, 1);
  const ndtape::Shape& shape = images.shape();
  if (shape[1] != side || shape[2] != side) {
    refuse(images_path, fmt::format("has images of {} by {} pixels, not {} by {}", shape[1], shape[2], side, side));
  }
  if (labels.size() != shape[0]) {
    refuse(labels_path, fmt::format("has {} labels for {} images", labels.size(), shape[0]));
  }
  if (const int highest = std::ranges::max(labels.to_vector<int>()); highest >= classes) {
    refuse(labels_path, fmt::format("has the label {}; the classes are 0 to {}", highest, classes - 1));
  }
  return {images, labels};
}

}  // namespace idx
