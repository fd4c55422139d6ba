#pragma once

// What the interop headers share. Nothing here is public.

#include <cstdint>
#include <string_view>

#include "ndtape/core/from_values.hpp"

namespace ndtape::detail {

enum class Access : std::uint8_t { read, write, write_if_possible };

/// An array's memory in another library's hands. It stays alive, even past the end of a workspace's scope.
struct Exported {
  StorageRef storage;
  RawArray view;
  bool writable = false;
};

/// Tells this thread's tapes and recorders of the access, and refuses one that the array does not allow.
Exported export_memory(std::string_view caller, const NDArray& x, Access access);

/// The same for elements of type T, which are only read if it is const. Foreign booleans are read from a copy.
template <Element T> Exported export_as(std::string_view caller, const NDArray& x) {
  if constexpr (std::is_same_v<T, const bool>) {
    if (has_foreign_booleans(x)) return export_as<T>(caller, x.copy());
  }
  Exported memory = export_memory(caller, x, std::is_const_v<T> ? Access::read : Access::write);
  if (memory.view.dtype != dtype_of<T>)
    fail(caller, "the array is {}, not {}; astype() converts", memory.view.dtype, dtype_of<T>);
  return memory;
}

}  // namespace ndtape::detail
