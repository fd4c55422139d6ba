#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>

#include "exchange/attributes.hpp"
#include "exchange/model_bytes.hpp"
#include "exchange/onnx/model.hpp"

namespace ndtape::detail::importing::onnx {

/// Makes arrays and attributes of a model's messages.
class Decoder {
 public:
  /// A model from memory has no path, and so no external data.
  Decoder(ModelBytes& bytes, std::optional<std::filesystem::path> path) : bytes_(bytes), path_(std::move(path)) {}

  /// The same message gives the same array.
  NDArray tensor(std::string_view message);
  /// The same, but a type that arrays cannot have for being too narrow is widened exactly.
  NDArray widened_tensor(std::string_view message);
  static bool is_narrow(std::string_view message);
  Attribute attribute(const RawAttribute& raw);

 private:
  using Entries = std::map<std::string_view, std::string_view>;

  NDArray decoded(std::string_view message);
  NDArray external(const Entries& entries, const Shape& shape, DType dtype);

  ModelBytes& bytes_;
  std::optional<std::filesystem::path> path_;
  std::map<const char*, NDArray> tensors_;
  std::map<std::filesystem::path, std::int64_t> bytes_read_;
};

}  // namespace ndtape::detail::importing::onnx
