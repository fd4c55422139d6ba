// An index is a JSON object whose "weight_map" gives the file of each array. Its other keys do not matter.

#include "formats/safetensors_index.hpp"

#include <filesystem>
#include <utility>

#include <nlohmann/json.hpp>

#include "formats/elements.hpp"
#include "formats/files.hpp"
#include "formats/names.hpp"
#include "formats/other_formats.hpp"

namespace ndtape::detail {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t max_index_bytes = 100'000'000;

/// Takes the parser's events, because a tree would hide a name that is given twice.
class IndexBuilder {
 public:
  std::optional<ShardIndex> index;

  bool null() const { return other_value(); }
  bool boolean(bool) const { return other_value(); }
  bool number_integer(std::int64_t) const { return other_value(); }
  bool number_unsigned(std::uint64_t) const { return other_value(); }
  bool number_float(double, const std::string&) const { return other_value(); }
  bool binary(const Json::binary_t&) const { return other_value(); }

  bool string(const std::string& file) {
    if (!in_map_ || depth_ != 2) return other_value();
    (*index)[file].insert(name_);
    return true;
  }

  bool key(std::string& text) {
    if (depth_ == 1) {
      in_map_ = text == "weight_map";
      if (in_map_ && index) refuse("has \"weight_map\" twice");
      if (in_map_) index.emplace();
    } else if (in_map_) {
      name_ = std::move(text);
      if (!names_.insert(name_).second) refuse("has the name {} twice", shown(name_));
    }
    return true;
  }

  bool start_object(std::size_t) { return ++depth_ <= 2 || other_value(); }
  bool start_array(std::size_t) {
    ++depth_;
    return other_value();
  }
  bool end_object() { return --depth_ >= 0; }
  bool end_array() { return --depth_ >= 0; }

  static bool parse_error(std::size_t position, const std::string&, const Json::exception&) {
    refuse("is a damaged shard index: its JSON is invalid at byte {}", position);
  }

 private:
  bool other_value() const {
    if (in_map_) refuse("is a damaged shard index: its \"weight_map\" must give a file name for each array's name");
    return true;
  }

  int depth_ = 0;
  bool in_map_ = false;
  std::string name_;
  std::set<std::string> names_;
};

/// A safetensors file may start with the same byte, but has zeros in the rest of its header's length.
bool starts_as_json_object(std::string_view start) {
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  return start.find('\0') == start.npos && first != start.npos && start[first] == '{';
}

}  // namespace

std::optional<ShardIndex> read_shard_index(const std::string& path) {
  // A look into a pipe would take its bytes away.
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return std::nullopt;
  std::ifstream file = open_file(path);
  return speaking_of(fmt::format("\"{}\"", path), [&]() -> std::optional<ShardIndex> {
    const std::int64_t size = file_size(file);
    std::string text = read_up_to(file, telling_bytes);
    // Fewer bytes than a length takes may be what is left of one.
    if (size < 8 || !starts_as_json_object(text)) return std::nullopt;
    if (size > max_index_bytes) refuse("is a shard index of {} bytes; the limit is {}", size, max_index_bytes);
    text += read_up_to(file, size);
    // The parser would take this for the end, and pass over the rest.
    if (text.find('\0') != std::string::npos) refuse("is a damaged shard index: it holds a null character");
    IndexBuilder builder;
    Json::sax_parse(text, &builder);
    if (!builder.index || builder.index->empty())
      refuse("holds text: JSON that is no shard index, since it lists no array in a \"weight_map\"");
    return std::move(builder.index);
  });
}

}  // namespace ndtape::detail
