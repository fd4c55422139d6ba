#include "ndtape/io/import.hpp"

#include "dispatch/registry.hpp"

namespace ndtape {

void detail::add_onnx_ops(OpTable&) {}

Graph import_onnx(const detail::FileName&, const ImportOptions&) {
  detail::fail("import_onnx", "it is not written yet");
}
Graph import_onnx(std::span<const std::byte>, const ImportOptions&) {
  detail::fail("import_onnx", "it is not written yet");
}

}  // namespace ndtape
