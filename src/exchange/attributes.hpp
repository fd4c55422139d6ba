#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ndtape/io/import.hpp"

namespace ndtape::detail::importing {

/// Something that a model may have and that has no mapping. The cause names it, such as `mode "cubic"`.
class Unsupported : public Error {
 public:
  explicit Unsupported(std::string_view what) : Error(unnamed, what) {}
};

template <class... Args> [[noreturn]] void unsupported(fmt::format_string<const Args&...> format, const Args&... args) {
  throw Unsupported(fmt::vformat(text_of_format(format), fmt::make_format_args(args...)));
}

/// One attribute of a node, in either format. Booleans are integers.
struct Attribute {
  /// A `shape` may be partly unknown. What is `other`, such as a subgraph, is left to its importer.
  enum class Kind : std::uint8_t { integer, real, text, dtype, shape, array, integers, reals, texts, other };

  std::string_view name;
  Kind kind = Kind::other;
  std::int64_t integer = 0;
  double real = 0;
  std::string_view text = {};
  DType dtype = DType::float32;
  Shape shape = {};
  NDArray array = {};
  std::vector<std::int64_t> integers = {};
  std::vector<float> reals = {};
  std::vector<std::string_view> texts = {};
  /// The message that it was read from.
  std::string_view bytes = {};
};

/// A node's attributes, and which of them its mapping has looked at. A reader without a fallback refuses a missing
/// attribute, and all refuse one of another kind. An empty list is a list of any kind.
class Attributes {
 public:
  explicit Attributes(std::vector<Attribute> attributes)
      : attributes_(std::move(attributes)), read_(attributes_.size()) {}

  /// This alone does not count as looking at it.
  bool has(std::string_view name) const;
  /// Null if it is missing.
  const Attribute* find(std::string_view name);
  /// For attributes that cannot change a result.
  void ignore(std::initializer_list<std::string_view> names);

  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {});
  /// An integer that must fit an int, such as an axis.
  int small(std::string_view name, std::optional<int> fallback = {});
  bool flag(std::string_view name, std::optional<bool> fallback = {});
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string_view text(std::string_view name, std::optional<std::string_view> fallback = {});
  /// The position of the text among `choices`. Any other text is Unsupported.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices,
             std::optional<std::string_view> fallback = {});
  DType dtype(std::string_view name, std::optional<DType> fallback = {});
  Shape shape(std::string_view name);
  NDArray array(std::string_view name);
  std::vector<std::int64_t> integers(std::string_view name);
  std::vector<std::int64_t> integers(std::string_view name, std::vector<std::int64_t> fallback);
  /// These two give an empty list for a missing attribute.
  std::vector<float> reals(std::string_view name);
  std::vector<std::string_view> texts(std::string_view name);

  const std::vector<Attribute>& list() const noexcept { return attributes_; }
  std::vector<std::string_view> unread() const;
  /// The node as overrides and filters see it.
  ModelNode shown_as(std::string_view name, std::string_view op_type) const;

 private:
  const Attribute* typed(std::string_view name, Attribute::Kind kind, bool required);

  std::vector<Attribute> attributes_;
  std::vector<bool> read_;
};

}  // namespace ndtape::detail::importing
