#include "ndtape/interop/exported.hpp"

#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {

Exported export_memory(std::string_view caller, const NDArray& given, Access access) {
  const NDArray x = substituted(given);
  require_data(caller, x);
  const bool is_fixed = storage(x).read_only || is_broadcast(raw(x));
  if (access == Access::write && is_fixed) {
    fail(caller, "the array is {}, so it cannot be handed out for writing; copy() it",
         storage(x).read_only ? "read-only" : "a broadcast view");
  }
  // A tape could not follow another library's write.
  const bool writable = access == Access::write || (access != Access::read && !is_fixed && !is_recorded(x));
  announce_read(x);
  if (writable) announce_write(x, true);
  return {keep_alive(x), raw(x), writable};
}

}  // namespace ndtape::detail
