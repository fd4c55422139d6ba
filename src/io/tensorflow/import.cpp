#include "ndtape/io/import.hpp"

#include "dispatch/registry.hpp"

namespace ndtape {

void detail::add_tensorflow_ops(OpTable&) {}

Graph import_tensorflow(const detail::FileName&, const ImportOptions&) {
  detail::fail("import_tensorflow", "it is not written yet");
}
Graph import_tensorflow(std::span<const std::byte>, const ImportOptions&) {
  detail::fail("import_tensorflow", "it is not written yet");
}

}  // namespace ndtape
