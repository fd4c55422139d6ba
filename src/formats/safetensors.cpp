// A file is a little-endian 64-bit length, a JSON header of that length, and the arrays' bytes with nothing between.

#include "ndtape/io/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <optional>
#include <tuple>
#include <utility>

#include "formats/elements.hpp"
#include "formats/files.hpp"
#include "formats/graph_format.hpp"
#include "formats/mapped_file.hpp"
#include "formats/names.hpp"
#include "formats/narrow_floats.hpp"
#include "formats/other_formats.hpp"
#include "formats/safetensors.hpp"
#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape {
namespace detail {
namespace {

static_assert(std::endian::native == std::endian::little, "lengths and elements are copied as they are");

using Entry = SafetensorsHeader::Entry;

constexpr std::int64_t length_bytes = 8;
/// The limit of the format's own library.
constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr std::string_view note_prefix = "ndtape.dtype:";

/// In the order of DType. The last is only ever written in a note.
constexpr std::string_view dtype_names[dtype_count] = {"BOOL", "I8",  "I16",  "I32", "I64", "U8",  "U16",       "U32",
                                                       "U64",  "F16", "BF16", "F32", "F64", "C64", "complex128"};

std::string_view name_of(DType dtype) { return dtype_names[static_cast<int>(dtype)]; }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(dtype_names, name);
  if (found == std::end(dtype_names)) return std::nullopt;
  return static_cast<DType>(found - dtype_names);
}

/// Null for any other type.
const NarrowFloat* narrow_float_named(std::string_view name) {
  static constexpr std::pair<std::string_view, NarrowFloat> formats[] = {{"F8_E4M3", float8_e4m3fn},
                                                                         {"F8_E4M3FNUZ", float8_e4m3fnuz},
                                                                         {"F8_E5M2", float8_e5m2},
                                                                         {"F8_E5M2FNUZ", float8_e5m2fnuz},
                                                                         {"F8_E8M0", float8_e8m0}};
  for (const auto& [known, format] : formats) {
    if (known == name) return &format;
  }
  return nullptr;
}

/// The dtype in which elements are read from the file; nothing for a type that cannot be loaded.
std::optional<DType> stored_dtype(const Entry& entry) {
  return narrow_float_named(entry.dtype) != nullptr ? DType::uint8 : dtype_named(entry.dtype);
}

Member member_of(const Entry& entry) {
  if (const std::optional<DType> dtype = dtype_named(entry.dtype))
    return {std::string(to_string(*dtype)), entry.shape, true};
  if (narrow_float_named(entry.dtype) != nullptr) return {entry.dtype, entry.shape, false};
  const bool is_packed = entry.dtype.starts_with("F6_") || entry.dtype == "F4";
  return {fmt::format("{} {}", is_packed ? "floats of fewer than 8 bits," : "the unknown dtype", shown(entry.dtype)),
          entry.shape, false};
}

/// Leaves the file at the start of the header.
std::int64_t read_header_length(std::istream& file, std::int64_t size) {
  const std::string start = read_up_to(file, telling_bytes);
  if (start.empty()) refuse("is empty");
  if (std::ssize(start) <= length_bytes) refuse("is truncated: it ends before the header");
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), length_bytes);

  // Some lengths look like another format's signature, so the header's first byte decides.
  const char first = start[length_bytes];
  const bool is_space = std::string_view(" \t\r\n").find(first) != std::string_view::npos;
  if (first != '{' && !(is_space && length <= max_header_bytes)) {
    refuse_if_recognised(start);
    refuse("is not in the safetensors format: no JSON object follows its first 8 bytes");
  }
  if (length > max_header_bytes) refuse("claims a header of {} bytes; the limit is {}", length, max_header_bytes);
  if (static_cast<std::int64_t>(length) > size - length_bytes) refuse("is truncated: it ends within the header");
  file.clear();
  file.seekg(length_bytes);
  return static_cast<std::int64_t>(length);
}

/// Gives arrays the dtypes that the metadata notes for them, and takes the notes out.
void apply_notes(SafetensorsHeader& header) {
  auto note = header.metadata.lower_bound(std::string(note_prefix));
  for (; note != header.metadata.end() && note->first.starts_with(note_prefix); note = header.metadata.erase(note)) {
    // A tool that drops arrays from a file may well keep all of its metadata.
    const auto found = header.entries.find(note->first.substr(note_prefix.size()));
    if (found == header.entries.end()) continue;
    Entry& entry = found->second;
    if (dtype_named(note->second) == DType::complex128) {
      if (dtype_named(entry.dtype) != DType::float64 || entry.shape.empty() || entry.shape[-1] != 2) {
        refuse("notes {} as complex128, but does not hold it as F64 pairs", shown(found->first));
      }
      entry.shape = sub_shape(entry.shape, 0, entry.shape.rank() - 1);
    }
    entry.dtype = note->second;
  }
}

void check_size(const std::string& name, const Entry& entry) {
  const std::optional<DType> dtype = stored_dtype(entry);
  if (!dtype) return;
  RawArray view{{entry.shape, entry.shape}};
  try {
    describe_view(view);
  } catch (const Error& error) {
    refuse("cannot hold {}: {}", shown(name), error.cause());
  }
  const std::int64_t needed = view.size * item_size(*dtype), given = entry.end - entry.begin;
  if (needed != given) {
    refuse("gives {} bytes to {}, but {} of {} takes {}", given, shown(name), entry.shape, member_of(entry).type,
           needed);
  }
}

using Named = NamedArrays::value_type;

/// Larger elements come first, so that every array is aligned with no gaps.
std::vector<const Named*> in_file_order(const NamedArrays& arrays) {
  std::vector<const Named*> order;
  for (const Named& named : arrays) {
    if (named.first == metadata_name) refuse("the format keeps the name {} for itself", shown(metadata_name));
    require_data(unnamed, named.second, fmt::format("the array {}", shown(named.first)));
    order.push_back(&named);
  }
  std::ranges::stable_sort(order, std::greater(), [](const Named* named) { return item_size(named->second.dtype()); });
  return order;
}

/// The length, the JSON and its padding.
std::string format_header(const std::vector<const Named*>& arrays, const Metadata& metadata) {
  std::string pairs, members;
  const auto add = [](std::string& object, std::string_view key, std::string_view value) {
    fmt::format_to(std::back_inserter(object), "{}{}:{}", object.empty() ? "" : ",", json_string(key), value);
  };
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(note_prefix)) refuse("metadata keys that start with {} are reserved", shown(note_prefix));
    add(pairs, key, json_string(value));
  }
  std::int64_t end = 0;
  for (const Named* named : arrays) {
    const auto& [name, x] = *named;
    const bool as_pairs = x.dtype() == DType::complex128;
    const std::int64_t begin = end;
    if (__builtin_add_overflow(begin, x.size() * item_size(x.dtype()), &end)) refuse("no file can hold so much");
    add(members, name,
        fmt::format(R"({{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                    name_of(as_pairs ? DType::float64 : x.dtype()),
                    fmt::join(as_pairs ? joined(x.shape(), {2}) : x.shape(), ","), begin, end));
    if (as_pairs) add(pairs, std::string(note_prefix) + name, json_string(name_of(x.dtype())));
  }
  if (!pairs.empty()) add(members, metadata_name, '{' + pairs + '}');

  const std::uint64_t length = (members.size() + 2 + 7) / 8 * 8;
  if (length > max_header_bytes) refuse("the header would take {} bytes; the limit is {}", length, max_header_bytes);
  std::string header(length_bytes, '\0');
  std::memcpy(header.data(), &length, length_bytes);
  header.append("{").append(members).append("}").resize(length_bytes + length, ' ');
  return header;
}

}  // namespace

SafetensorsReader::SafetensorsReader(std::string_view caller, const std::string& path)
    : caller_(caller), path_(path), subject_(fmt::format("\"{}\"", path)) {
  on_behalf_of(caller_, [&] {
    file_ = open_file(path);
    speaking_of(subject_, [&] { read_header(); });
  });
}

void SafetensorsReader::read_header() {
  const std::int64_t size = file_size(file_), length = read_header_length(file_, size);
  data_start_ = length_bytes + length;
  SafetensorsHeader header = parse_safetensors_header(read_up_to(file_, length));
  apply_notes(header);
  metadata_ = std::move(header.metadata);
  stored_.reserve(header.entries.size());
  for (auto& [name, entry] : header.entries) {
    check_size(name, entry);
    stored_.push_back({std::move(entry), name});
  }

  std::ranges::sort(stored_, {}, [](const Stored& array) { return std::tie(array.begin, array.end, array.name); });
  std::int64_t end = 0;
  std::string_view previous;
  for (const Stored& array : stored_) {
    if (array.begin < end) refuse("has offsets that overlap: those of {} and {}", shown(previous), shown(array.name));
    if (array.begin > end) refuse("has a hole of {} bytes before {}", array.begin - end, shown(array.name));
    end = array.end;
    previous = array.name;
  }
  const std::int64_t present = size - data_start_;
  if (present < end) refuse("is truncated: its arrays take {} bytes, but only {} follow the header", end, present);
  if (present > end) refuse("has {} bytes at its end that belong to no array", present - end);
}

Members SafetensorsReader::members() const {
  Members members;
  for (const Stored& array : stored_) members.emplace(array.name, member_of(array));
  return members;
}

NamedArrays SafetensorsReader::read_arrays(const std::set<std::string>* only, bool map) {
  const auto read = [&] {
    NamedArrays arrays;
    std::int64_t position = -1;
    std::shared_ptr<const MappedFile> mapped;
    if (map && !stored_.empty()) mapped = std::make_shared<MappedFile>(path_, data_start_ + stored_.back().end);
    for (const Stored& array : stored_) {
      if (only != nullptr && !only->contains(array.name)) continue;
      const std::optional<DType> dtype = stored_dtype(array);
      if (!dtype) {
        arrays.unread().emplace(array.name, member_of(array).type);
        continue;
      }
      const bool is_aligned = (data_start_ + array.begin) % item_size(real_dtype(*dtype)) == 0;
      if (mapped && is_aligned && array.end > array.begin && dtype_named(array.dtype) && dtype != DType::boolean) {
        arrays.emplace(array.name, mapped_array(mapped, data_start_ + array.begin, array.shape, *dtype));
        continue;
      }
      // A seek would empty the stream's buffer, which serves many small arrays.
      file_.clear();
      if (std::exchange(position, array.end) != array.begin) file_.seekg(data_start_ + array.begin);
      NDArray x = read_elements(file_, array.shape, *dtype, false);
      if (const NarrowFloat* format = narrow_float_named(array.dtype)) x = widened(x, *format);
      arrays.emplace(array.name, std::move(x));
    }
    return arrays;
  };
  return on_behalf_of(caller_, [&] { return speaking_of(subject_, read); });
}

void write_safetensors(std::string_view caller, const std::string& path, const NamedArrays& arrays,
                       const Metadata& metadata) {
  on_behalf_of(caller, [&] {
    std::vector<const Named*> order;
    const std::string header = speaking_of(fmt::format("cannot write \"{}\":", path), [&] {
      order = in_file_order(arrays);
      for (const Named* named : order) {
        announce_read(named->second);
      }
      return format_header(order, metadata);
    });
    const bool is_graph = metadata.contains(std::string(graph_version_key));
    replace_file(path, is_graph ? Format::graph : Format::safetensors, [&](std::ostream& file) {
      file << header;
      for (const Named* named : order) write_elements(file, raw(named->second));
    });
  });
}

}  // namespace detail

void save_safetensors(const detail::FileName& path, const NamedArrays& arrays, const detail::Metadata& metadata) {
  detail::write_safetensors("save_safetensors", path.text(), arrays, metadata);
}

}  // namespace ndtape
