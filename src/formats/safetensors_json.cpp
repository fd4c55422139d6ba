#include "formats/safetensors_json.hpp"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "formats/names.hpp"

namespace ndtape::detail {
namespace {

using Json = nlohmann::json;

/// The format needs three levels. The rest is for fields that a later version may add.
constexpr int max_depth = 32;

/// Takes the parser's events. A tree of the whole header would hide repeated keys, and take far more memory.
class HeaderBuilder {
 public:
  SafetensorsHeader header;

  bool null() { return (depth_ == 1 && in_metadata()) || other_value(); }
  bool boolean(bool) { return other_value(); }
  bool number_integer(std::int64_t) { return other_value(); }
  bool number_float(double, const std::string&) { return other_value(); }
  bool binary(const Json::binary_t&) { return other_value(); }

  bool number_unsigned(std::uint64_t value) {
    if (depth_ != 3 || !in_list() || value > INT64_MAX) return other_value();
    // A complex array may be stored with one more axis.
    if (numbers_.rank() > max_rank) refuse_entry(fmt::format("has more than {} numbers in {}", max_rank, key_));
    numbers_.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool string(std::string& text) {
    if (depth_ == 2 && in_metadata()) {
      const bool is_new = header.metadata.try_emplace(key_, std::move(text)).second;
      if (!is_new) refuse("has the metadata key {} twice", shown(key_));
    } else if (depth_ == 2 && field_ == dtype) {
      entry_.dtype = std::move(text);
    } else {
      other_value();
    }
    return true;
  }

  bool key(std::string& text) {
    if (depth_ == 1) {
      name_ = std::move(text);
      field_ = unknown;
      seen_ = 0;
      const bool repeated = in_metadata() ? std::exchange(has_metadata_, true) : header.entries.contains(name_);
      if (repeated) refuse("has the name {} twice", shown(name_));
    } else if (depth_ == 2) {
      key_ = std::move(text);
      if (in_metadata()) return true;
      field_ = key_ == "dtype" ? dtype : key_ == "shape" ? shape : key_ == "data_offsets" ? offsets : unknown;
      if ((seen_ & field_) != 0) refuse_entry(fmt::format("has {} twice", key_));
      seen_ |= field_;
    }
    return true;
  }

  bool start_object(std::size_t) {
    if (depth_ >= 2) other_value();
    return descend();
  }

  bool end_object() {
    if (--depth_ != 1 || in_metadata()) return true;
    if (seen_ != (dtype | shape | offsets)) refuse_entry("lacks one of dtype, shape and data_offsets");
    header.entries.emplace(std::move(name_), std::exchange(entry_, {}));
    name_.clear();
    return true;
  }

  bool start_array(std::size_t) {
    if (depth_ != 2 || !in_list()) other_value();
    return descend();
  }

  bool end_array() {
    --depth_;
    if (field_ == shape) entry_.shape = numbers_;
    if (field_ == offsets) {
      if (numbers_.rank() != 2 || numbers_[0] > numbers_[1]) refuse_entry("needs data_offsets of [begin, end]");
      entry_.begin = numbers_[0];
      entry_.end = numbers_[1];
    }
    numbers_ = {};
    return true;
  }

  static bool parse_error(std::size_t position, const std::string&, const Json::exception& error) {
    // The parser goes on to quote the token, which may be any bytes and of any length.
    std::string_view cause = error.what();
    cause = cause.substr(0, std::min(cause.find("; last read"), cause.find(" parsing '")));
    cause.remove_prefix(cause.find(cause.find(" - ") != std::string_view::npos ? "- " : "] ") + 2);
    refuse("has a damaged header: its JSON is invalid at byte {} ({})", position, cause);
  }

 private:
  enum Field : std::uint8_t { unknown = 0, dtype = 1, shape = 2, offsets = 4 };

  bool in_metadata() const { return name_ == metadata_name; }
  bool in_list() const { return field_ == shape || field_ == offsets; }

  bool descend() {
    if (++depth_ > max_depth) refuse("has a damaged header: its JSON is nested more than {} deep", max_depth);
    return true;
  }

  [[noreturn]] void refuse_entry(std::string_view cause) const {
    refuse("has a damaged header: {} {}", shown(name_), cause);
  }

  /// A value that the format does not ask for here. Only an unknown field may hold one.
  bool other_value() const {
    if (depth_ == 0) refuse("has a damaged header: it is not a JSON object");
    if (depth_ == 1) refuse_entry("is not a JSON object");
    if (in_metadata()) refuse("has a damaged header: the metadata under {} is not a string", shown(key_));
    if (field_ == dtype) refuse_entry("has a dtype that is not a string");
    if (in_list()) refuse_entry(fmt::format("needs a list of integers from 0 to 2^63 - 1 as its {}", key_));
    return true;
  }

  int depth_ = 0;
  bool has_metadata_ = false;
  /// The latest keys at depths 1 and 2.
  std::string name_, key_;
  Field field_ = unknown;
  int seen_ = 0;
  Ints numbers_;
  SafetensorsHeader::Entry entry_;
};

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view text) {
  // The parser would take this for the end, and pass over the rest.
  if (const std::size_t null = text.find('\0'); null != std::string_view::npos) {
    refuse("has a damaged header: its JSON is invalid at byte {} (a null character)", null + 1);
  }
  HeaderBuilder builder;
  Json::sax_parse(text, &builder);
  return std::move(builder.header);
}

std::string json_string(std::string_view text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    refuse("{} is not valid UTF-8", shown(text));
  }
}

}  // namespace ndtape::detail
