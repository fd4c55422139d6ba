#include <algorithm>

#include <fmt/format.h>

#include "ndtape/dispatch/params.hpp"

namespace ndtape {

void Attr::require(bool holds, std::string_view wanted) const {
  if (!holds) detail::fail("Attr::as", "is {}, where {} is needed", *this, wanted);
}

const Scalar& Attr::number(DType wanted) const {
  const DType given = number_.dtype();
  if (wanted == DType::boolean) {
    require(kind_ == Kind::number && !detail::is_inexact(given), "true or false");
  } else if (is_integer(wanted)) {
    require(kind_ == Kind::number && is_integer(given), "an integer");
    require(detail::fits(number_, wanted), fmt::format("an integer that fits {}", wanted));
  } else {
    require(kind_ == Kind::number && (is_complex(wanted) || !is_complex(given)), "a real number");
  }
  return number_;
}

void Attr::read(Scalar& value) const {
  require(kind_ == Kind::number, "a number");
  value = number_;
}

void Attr::read(DType& value) const {
  require(kind_ == Kind::dtype, "a dtype");
  value = dtype_;
}

void Attr::read(Ints& value) const {
  // `{}` is the natural spelling of an empty list, and makes an Attr that holds nothing.
  require(kind_ == Kind::integers || kind_ == Kind::number || kind_ == Kind::nothing, "a list of integers");
  value = kind_ == Kind::number ? Ints{as<std::int64_t>()} : integers_;
}

void Attr::read(Axes& value) const { value = kind_ == Kind::every_axis ? Axes(all()) : Axes(as<Ints>()); }

void Attr::read(std::string& value) const {
  require(kind_ == Kind::text, "text");
  value = text_;
}

std::string to_string(const Attr& attr) {
  switch (attr.kind_) {
    case Attr::Kind::number:
      return to_string(attr.number_);
    case Attr::Kind::dtype:
      return std::string(to_string(attr.dtype_));
    case Attr::Kind::integers:
      return to_string(attr.integers_);
    case Attr::Kind::every_axis:
      return "all";
    case Attr::Kind::text:
      return fmt::format("{:?}", attr.text_);
    case Attr::Kind::nothing:
      break;
  }
  return "none";
}

Attrs::Attrs(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) {
    if (find(entry.name) != nullptr) detail::fail("Attrs", "the attribute \"{}\" is given twice", entry.name);
    entries_.push_back(entry);
  }
}

void Attrs::set(std::string_view name, Attr value) {
  const auto entry = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& e) { return e.name == name; });
  if (entry == entries_.end()) {
    entries_.emplace_back(std::string(name), std::move(value));
  } else {
    entry->value = std::move(value);
  }
}

const Attr* Attrs::find(std::string_view name) const noexcept {
  const auto entry = std::find_if(begin(), end(), [&](const Entry& e) { return e.name == name; });
  return entry == end() ? nullptr : &entry->value;
}

std::string to_string(const Attrs& attrs) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : attrs) parts.push_back(fmt::format("{}: {}", name, value));
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

std::size_t detail::Fields::choose(std::string_view name, std::size_t value, std::span<const std::string_view> names) {
  if (source_ != nullptr && source_->find(name) != nullptr)
    value = static_cast<std::size_t>(std::find(names.begin(), names.end(), source_->get<std::string>(name)) -
                                     names.begin());
  if (value >= names.size())
    refuse("the attribute \"{}\" must be one of {}", name, fmt::format("{}", fmt::join(names, ", ")));
  listed_.set(name, std::string(names[value]));
  return value;
}

Attrs detail::Fields::finish() && {
  if (source_ == nullptr) return std::move(listed_);
  for (const Attrs::Entry& given : *source_) {
    if (listed_.find(given.name) != nullptr) continue;
    std::vector<std::string> names;
    for (const Attrs::Entry& known : listed_) names.push_back(known.name);
    refuse("there is no attribute \"{}\"; it has {}", given.name,
           names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  }
  return std::move(listed_);
}

}  // namespace ndtape
