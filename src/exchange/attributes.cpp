#include "exchange/attributes.hpp"

#include <algorithm>
#include <utility>

#include "formats/names.hpp"
#include "ndtape/core/from_values.hpp"

namespace ndtape::detail::importing {
namespace {

using Kind = Attribute::Kind;

constexpr std::string_view attribute_kind_names[] = {
    "an integer",       "a float",         "text",          "a dtype", "a shape", "an array", "a list of integers",
    "a list of floats", "a list of texts", "something else"};

bool is_list_kind(Kind kind) { return kind == Kind::integers || kind == Kind::reals || kind == Kind::texts; }

bool is_empty_list(const Attribute& attribute) {
  return is_list_kind(attribute.kind) && attribute.integers.empty() && attribute.reals.empty() &&
         attribute.texts.empty();
}

}  // namespace

bool Attributes::has(std::string_view name) const {
  return std::ranges::find(attributes_, name, &Attribute::name) != attributes_.end();
}

const Attribute* Attributes::find(std::string_view name) {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found == attributes_.end()) return nullptr;
  read_[static_cast<std::size_t>(found - attributes_.begin())] = true;
  return &*found;
}

void Attributes::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) find(name);
}

const Attribute* Attributes::typed(std::string_view name, Kind kind, bool required) {
  const Attribute* attribute = find(name);
  if (attribute == nullptr && required) refuse("the attribute \"{}\" is missing", name);
  if (attribute != nullptr && attribute->kind != kind && !(is_list_kind(kind) && is_empty_list(*attribute))) {
    refuse("the attribute \"{}\" is {}, not {}", name, attribute_kind_names[static_cast<int>(attribute->kind)],
           attribute_kind_names[static_cast<int>(kind)]);
  }
  return attribute;
}

std::int64_t Attributes::integer(std::string_view name, std::optional<std::int64_t> fallback) {
  const Attribute* attribute = typed(name, Kind::integer, !fallback);
  return attribute != nullptr ? attribute->integer : fallback.value_or(0);
}

int Attributes::small(std::string_view name, std::optional<int> fallback) {
  const std::int64_t value = integer(name, fallback);
  constexpr std::int64_t most = std::int64_t{1} << 30;
  if (value < -most || value > most) refuse("the attribute \"{}\" is out of range: {}", name, value);
  return static_cast<int>(value);
}

bool Attributes::flag(std::string_view name, std::optional<bool> fallback) { return integer(name, fallback) != 0; }

double Attributes::real(std::string_view name, std::optional<double> fallback) {
  const Attribute* attribute = typed(name, Kind::real, !fallback);
  return attribute != nullptr ? attribute->real : fallback.value_or(0);
}

std::string_view Attributes::text(std::string_view name, std::optional<std::string_view> fallback) {
  const Attribute* attribute = typed(name, Kind::text, !fallback);
  return attribute != nullptr ? attribute->text : fallback.value_or("");
}

int Attributes::choice(std::string_view name, std::initializer_list<std::string_view> choices,
                       std::optional<std::string_view> fallback) {
  const std::string_view given = text(name, fallback);
  const auto* found = std::ranges::find(choices, given);
  if (found == choices.end()) unsupported("{} {}", name, shown(given));
  return static_cast<int>(found - choices.begin());
}

DType Attributes::dtype(std::string_view name, std::optional<DType> fallback) {
  const Attribute* attribute = typed(name, Kind::dtype, !fallback);
  return attribute != nullptr ? attribute->dtype : fallback.value_or(DType::float32);
}

Shape Attributes::shape(std::string_view name) { return typed(name, Kind::shape, true)->shape; }

NDArray Attributes::array(std::string_view name) { return typed(name, Kind::array, true)->array; }

std::vector<std::int64_t> Attributes::integers(std::string_view name) {
  return typed(name, Kind::integers, true)->integers;
}

std::vector<std::int64_t> Attributes::integers(std::string_view name, std::vector<std::int64_t> fallback) {
  const Attribute* attribute = typed(name, Kind::integers, false);
  if (attribute == nullptr) return fallback;
  return attribute->integers;
}

std::vector<float> Attributes::reals(std::string_view name) {
  const Attribute* attribute = typed(name, Kind::reals, false);
  return attribute != nullptr ? attribute->reals : std::vector<float>();
}

std::vector<std::string_view> Attributes::texts(std::string_view name) {
  const Attribute* attribute = typed(name, Kind::texts, false);
  return attribute != nullptr ? attribute->texts : std::vector<std::string_view>();
}

std::vector<std::string_view> Attributes::unread() const {
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < attributes_.size(); ++i) {
    if (!read_[i]) names.push_back(attributes_[i].name);
  }
  return names;
}

ModelNode Attributes::shown_as(std::string_view name, std::string_view op_type) const {
  ModelNode node{std::string(name), std::string(op_type)};
  for (const Attribute& attribute : attributes_) {
    const Kind kind = attribute.kind;
    if (kind == Kind::integer) node.attrs.set(attribute.name, attribute.integer);
    if (kind == Kind::real) node.attrs.set(attribute.name, attribute.real);
    if (kind == Kind::text) node.attrs.set(attribute.name, std::string(attribute.text));
    if (kind == Kind::dtype) node.attrs.set(attribute.name, attribute.dtype);
    if (kind == Kind::shape && attribute.shape.rank() >= 0) node.attrs.set(attribute.name, attribute.shape);
    if (kind == Kind::array) node.arrays.emplace(attribute.name, attribute.array);
    if (kind == Kind::reals) node.arrays.emplace(attribute.name, ndtape::array(attribute.reals));
    if (kind == Kind::integers && std::ssize(attribute.integers) <= max_rank) {
      node.attrs.set(attribute.name, Ints(attribute.integers));
    } else if (kind == Kind::integers) {
      node.arrays.emplace(attribute.name, ndtape::array(attribute.integers));
    }
  }
  return node;
}

}  // namespace ndtape::detail::importing
