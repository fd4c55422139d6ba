#include "exchange/protobuf.hpp"

#include <bit>
#include <cstring>

#include <protozero/pbf_reader.hpp>

#include "ndtape/core/error.hpp"

namespace ndtape::detail::importing {
namespace {

static_assert(std::endian::native == std::endian::little, "packed numbers are copied as they are");

[[noreturn]] void refuse_damaged(std::string_view how) { refuse("the model is damaged, or is no model: {}", how); }

template <class Read> void reading_protobuf(const Read& read) {
  try {
    read();
  } catch (const protozero::end_of_buffer_exception&) {
    refuse("the model is truncated, or is no model: a field runs past the end");
  } catch (const protozero::exception&) {
    refuse_damaged("its bytes are not a protobuf message");
  }
}

Field read_field(protozero::pbf_reader& reader) {
  const std::uint32_t tag = reader.tag();
  switch (reader.wire_type()) {
    case protozero::pbf_wire_type::varint:
      return {tag, Field::Wire::varint, reader.get_uint64(), {}};
    case protozero::pbf_wire_type::fixed64:
      return {tag, Field::Wire::fixed64, reader.get_fixed64(), {}};
    case protozero::pbf_wire_type::fixed32:
      return {tag, Field::Wire::fixed32, reader.get_fixed32(), {}};
    default:
      const protozero::data_view view = reader.get_view();
      return {tag, Field::Wire::bytes, 0, {view.data(), view.size()}};
  }
}

}  // namespace

void Field::require(Wire wire) const {
  if (wire_ != wire) refuse_damaged(fmt::format("field {} of a message has the wrong type", tag_));
}

std::int64_t Field::integer() const {
  require(Wire::varint);
  return static_cast<std::int64_t>(bits_);
}

float Field::real() const {
  require(Wire::fixed32);
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits_));
}

std::string_view Field::bytes() const {
  require(Wire::bytes);
  return bytes_;
}

void Field::append_to(std::vector<std::int64_t>& values) const {
  if (wire_ != Wire::bytes) return values.push_back(integer());
  reading_protobuf([&] {
    for (const char *next = bytes_.data(), *end = next + bytes_.size(); next != end;)
      values.push_back(static_cast<std::int64_t>(protozero::decode_varint(&next, end)));
  });
}

template <class T> void Field::append_fixed(std::vector<T>& values, Wire single) const {
  const std::string_view packed =
      wire_ == single ? std::string_view(reinterpret_cast<const char*>(&bits_), sizeof(T)) : bytes();
  if (packed.size() % sizeof(T) != 0) refuse_damaged("a list of numbers ends in the middle of one");
  const std::size_t before = values.size();
  values.resize(before + packed.size() / sizeof(T));
  if (!packed.empty()) std::memcpy(&values[before], packed.data(), packed.size());
}

void Field::append_to(std::vector<float>& values) const { append_fixed(values, Wire::fixed32); }

void Field::append_to(std::vector<double>& values) const { append_fixed(values, Wire::fixed64); }

void for_each_field(std::string_view message, FunctionRef<void(const Field&)> visit) {
  reading_protobuf([&] {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) visit(read_field(reader));
  });
}

void check_nesting(int depth) {
  constexpr int most = 64;
  if (depth > most) refuse("the model's parts are nested more than {} deep", most);
}

}  // namespace ndtape::detail::importing
