#pragma once

// What array files hold, numbers or not, for those who list them.

#include <map>
#include <string>

#include "formats/names.hpp"
#include "ndtape/core/named_arrays.hpp"

namespace ndtape::detail {

struct Member {
  /// A dtype's name, the format's own name for a type, or words such as "Python objects".
  std::string type;
  /// Unknown for a member that is no array.
  Shape shape;
  /// Whether loading gives it, in the type that it is stored in.
  bool loads_unchanged;
};

using Members = std::map<std::string, Member>;

/// These read no elements into memory. An Error names the file.
Member npy_member(const std::string& path);
Members npz_members(const std::string& path);
Members safetensors_members(const std::string& path);

/// Refuses a file that has members and no array to give, with a cause that reads on from its name.
inline void require_some_array(const NamedArrays& arrays) {
  if (!arrays.empty() || arrays.unread().empty()) return;
  const auto& [name, held] = *arrays.unread().begin();
  refuse("has no array that can be loaded: {} holds {}", shown(name), held);
}

}  // namespace ndtape::detail
