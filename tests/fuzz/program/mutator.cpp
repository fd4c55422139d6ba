#include "fuzz/program/mutator.hpp"

#include <algorithm>
#include <cstring>

#include <protozero/pbf_reader.hpp>

#include "onnx/models.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace ndtape::fuzz {
namespace {

/// Each field with its tag. Empty if this is no message.
std::vector<std::string> fields_of(const std::string& message) {
  std::vector<std::string> fields;
  try {
    protozero::pbf_reader reader(message);
    for (std::size_t start = 0; reader.next(); start += fields.back().size()) {
      reader.skip();
      fields.push_back(message.substr(start, message.size() - reader.length() - start));
    }
  } catch (const protozero::exception&) {
    fields.clear();
  }
  return fields;
}

}  // namespace

std::int64_t Mutator::number() {
  if (!one_in(3)) return static_cast<std::int64_t>(random_() % 20) - 4;
  const std::int64_t edges[] = {64,        65,        1000,      1 << 20,   INT32_MAX,
                                INT32_MIN, 1LL << 32, 1LL << 62, INT64_MAX, INT64_MIN};
  return edges[random_() % std::size(edges)];
}

std::string Mutator::bytes(std::string text) {
  const std::size_t size = text.size();
  text.resize(one_in(2) && size > 0 ? size : size + 16);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
  return text;
}

std::string Mutator::protobuf(const std::string& message, int depth) {
  std::vector<std::string> fields = fields_of(message);
  if (fields.empty() || depth > 12) {
    // Raw elements are often sizes or axes.
    if (const std::size_t width = one_in(2) ? 4 : 8; !message.empty() && message.size() % width == 0 && one_in(2)) {
      const std::int64_t value = number();
      return std::string(message).replace(random_() % message.size() / width * width, width,
                                          reinterpret_cast<const char*>(&value), width);
    }
    return one_in(2) ? word() : bytes(message);
  }
  const auto pick = [&]() -> std::string& { return fields[random_() % fields.size()]; };
  std::string &first = pick(), &second = pick(), &field = first.size() > second.size() ? first : second;
  protozero::pbf_reader reader(field);
  reader.next();
  if (one_in(12)) {
    field = one_in(2) ? "" : field + pick();
  } else if (reader.wire_type() == protozero::pbf_wire_type::varint) {
    field = test::onnx::number(reader.tag(), number());
  } else if (const std::uint32_t tag = reader.tag(); reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
    field = test::onnx::field(tag, protobuf(reader.get_bytes(), depth + 1));
  } else {
    field = bytes(field);
  }
  std::string joined;
  for (const std::string& each : fields) joined += each;
  return joined;
}

std::string Mutator::json_header(const std::string& file) {
  std::uint64_t length = 0;
  if (file.size() > sizeof length) std::memcpy(&length, file.data(), sizeof length);
  if (length == 0 || length > file.size() - sizeof length) return bytes(file);
  std::string header = file.substr(sizeof length, length);
  const std::string data = file.substr(sizeof length + length);
  const auto token_from = [&](auto start) {
    const auto is_part = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
    start = std::find_if(std::find_if_not(start, header.end(), is_part), header.end(), is_part);
    return std::pair(start, std::find_if_not(start, header.end(), is_part));
  };
  const auto any_token = [&] { return token_from(header.begin() + static_cast<std::ptrdiff_t>(random_() % length)); };
  const auto [begin, end] = any_token();
  const auto [other, other_end] = any_token();
  if (begin == end || one_in(4)) {
    header = bytes(header);
  } else {
    header.replace(begin, end,
                   *begin <= '9' ? std::to_string(number())
                   : one_in(2)   ? word()
                                 : std::string(other, other_end));
  }
  length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

}  // namespace ndtape::fuzz
