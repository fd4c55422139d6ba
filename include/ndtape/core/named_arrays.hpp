#pragma once

#include <map>
#include <string>
#include <utility>

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

/// Arrays by name: a graph's feeds and results, or the contents of a file. It is a std::map that also knows which
/// members of a file were no arrays of numbers. Asking `at` or `[]` for one is an Error that says what it holds.
class NamedArrays : public std::map<std::string, NDArray, std::less<>> {
  using Map = std::map<std::string, NDArray, std::less<>>;

 public:
  using Map::Map;
  NamedArrays() = default;
  NamedArrays(Map arrays) : Map(std::move(arrays)) {}

  NDArray& at(const std::string& name) { return Map::at(loaded(name)); }
  const NDArray& at(const std::string& name) const { return Map::at(loaded(name)); }
  NDArray& operator[](const std::string& name) { return Map::operator[](loaded(name)); }

  /// What each member that was not loaded holds, by name. They are not among the map's entries.
  const std::map<std::string, std::string>& unread() const noexcept { return unread_; }
  std::map<std::string, std::string>& unread() noexcept { return unread_; }

 private:
  const std::string& loaded(const std::string& name) const {
    if (const auto found = unread_.find(name); found != unread_.end() && !contains(name))
      detail::fail("NamedArrays", "\"{}\" was not loaded: it holds {}", name, found->second);
    return name;
  }

  std::map<std::string, std::string> unread_;
};

}  // namespace ndtape
