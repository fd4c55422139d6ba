#include "exchange/onnx/decoder.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "exchange/onnx/narrow_types.hpp"
#include "exchange/protobuf.hpp"
#include "formats/companion_files.hpp"
#include "formats/elements.hpp"
#include "formats/files.hpp"
#include "formats/names.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

namespace fs = std::filesystem;

/// Tensors may share bytes of a file, but a small file must not become a huge model that way.
constexpr std::int64_t most_reads_of_a_file = 16;

std::int64_t byte_count(std::string_view key, std::string_view text) {
  std::int64_t number = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0)
    refuse("the {} of its external data is {}, which is no number of bytes", key, shown(text));
  return number;
}

template <class T> std::string_view as_bytes(const std::vector<T>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(T)};
}

}  // namespace

bool Decoder::is_narrow(std::string_view message) {
  std::int64_t code = 0;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 2) code = field.integer();
  });
  return narrow_bits(code) > 0;
}

NDArray Decoder::tensor(std::string_view message) {
  if (is_narrow(message)) unsupported("{}", narrow_type_words);
  return widened_tensor(message);
}

NDArray Decoder::widened_tensor(std::string_view message) {
  if (message.empty()) refuse("a tensor is empty");
  NDArray& x = tensors_[message.data()];
  if (!x.defined()) x = decoded(message);
  return x;
}

NDArray Decoder::decoded(std::string_view message) {
  std::vector<std::int64_t> sizes, wholes;
  std::vector<float> singles;
  std::vector<double> doubles;
  std::string_view raw_data;
  std::int64_t code = 0, location = 0;
  Entries entries;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == 1) field.append_to(sizes);
    if (field.tag() == 2) code = field.integer();
    if (field.tag() == 3) unsupported("a tensor in segments");
    if (field.tag() == 4) field.append_to(singles);
    if (field.tag() == 5 || field.tag() == 7 || field.tag() == 11) field.append_to(wholes);
    if (field.tag() == 9) raw_data = field.bytes();
    if (field.tag() == 10) field.append_to(doubles);
    if (field.tag() == 14) location = field.integer();
    if (field.tag() != 13) return;
    std::string_view key, value;
    for_each_field(field.bytes(), [&](const Field& part) {
      if (part.tag() <= 2) (part.tag() == 1 ? key : value) = part.bytes();
    });
    entries[key] = value;
  });
  const auto elements = [&](const Shape& shape, DType dtype) {
    if (location == 1) return external(entries, shape, dtype);
    if (!raw_data.empty()) return bytes_.elements(raw_data, shape, dtype);
    if (real_dtype(dtype) == DType::float32) return bytes_.elements(as_bytes(singles), shape, dtype);
    if (real_dtype(dtype) == DType::float64) return bytes_.elements(as_bytes(doubles), shape, dtype);
    return from_integers(wholes, shape, dtype);
  };
  const Shape shape = stored_shape(sizes);
  const int bits = narrow_bits(code);
  if (bits == 0) return elements(shape, dtype_of_code(code));
  return widened_elements(elements({(element_count(shape) * bits + 7) / 8}, DType::uint8), code, shape);
}

NDArray Decoder::external(const Entries& entries, const Shape& shape, DType dtype) {
  const auto entry = [&](std::string_view key, std::string_view fallback) {
    const auto found = entries.find(key);
    return found != entries.end() ? found->second : fallback;
  };
  const std::string_view location = entry("location", "");
  if (!path_) refuse("its data is in the file {}, so import the model by its path", shown(location));
  const fs::path path = speaking_of(fmt::format("its data is in {}, which", shown(location)),
                                    [&] { return companion_file(*path_, location); });
  const std::int64_t offset = byte_count("offset", entry("offset", "0"));
  const std::int64_t length = element_count(shape) * item_size(dtype);
  if (entries.contains("length") && byte_count("length", entry("length", "")) != length)
    refuse("{} {} cannot be made of {} bytes", dtype, shape, entry("length", ""));
  std::ifstream file = open_file(path.string());
  return speaking_of(shown(location), [&] {
    const std::int64_t size = file_size(file);
    if (offset > size - length) refuse("has {} bytes, too few for {} at offset {}", size, length, offset);
    bytes_read_[path] += length;
    if (bytes_read_[path] / most_reads_of_a_file > size)
      refuse("is read more than {} times over", most_reads_of_a_file);
    file.seekg(offset);
    return read_elements(file, shape, dtype, false);
  });
}

Attribute Decoder::attribute(const RawAttribute& raw) {
  using enum Attribute::Kind;
  // By AttributeProto.AttributeType, which is one less than the number of the field that holds the value.
  constexpr Attribute::Kind kinds[] = {other, real, integer, text, array, other, reals, integers, texts};
  Attribute x{.name = raw.name, .bytes = raw.bytes};
  std::int64_t type = 0, filled = 0;
  std::string_view message;
  for_each_field(raw.bytes, [&](const Field& field) {
    if (field.tag() == 2) x.real = field.real();
    if (field.tag() == 3) x.integer = field.integer();
    if (field.tag() == 4) x.text = field.bytes();
    if (field.tag() == 5) message = field.bytes();
    if (field.tag() == 7) field.append_to(x.reals);
    if (field.tag() == 8) field.append_to(x.integers);
    if (field.tag() == 9) x.texts.push_back(field.bytes());
    if (field.tag() == 20) type = field.integer();
    if (field.tag() < 10) filled = std::max<std::int64_t>(filled, field.tag() - 1);
  });
  if (type == 0) type = filled;
  if (type > 0 && type < std::ssize(kinds)) x.kind = kinds[type];
  if (x.kind != array) return x;
  try {
    x.array = tensor(message);
  } catch (const Unsupported&) {
    // An override may still take the node. A mapping that needs the array decodes it again, and is refused then.
    x.kind = other;
    x.text = message;
  }
  return x;
}

}  // namespace ndtape::detail::importing::onnx
