#include "ndtape/io/import.hpp"

#include <filesystem>

#include "exchange/tensorflow/converter.hpp"
#include "formats/files.hpp"
#include "formats/names.hpp"

namespace ndtape {

using namespace detail;
using importing::ModelBytes;
using importing::tensorflow::Converter;

Graph import_tensorflow(const FileName& path, const ImportOptions& options) {
  return on_behalf_of("import_tensorflow", [&] {
    std::error_code ignored;
    if (std::filesystem::is_directory(path.text(), ignored)) {
      refuse("{} is a folder, and only a frozen GraphDef file is read. If it is a SavedModel, {}", shown(path.text()),
             importing::tensorflow::how_to_freeze);
    }
    ModelBytes bytes(path.text());
    return speaking_of(shown(path.text()) + ":", [&] { return Converter(bytes, options).convert(); });
  });
}

Graph import_tensorflow(std::span<const std::byte> model, const ImportOptions& options) {
  return on_behalf_of("import_tensorflow", [&] {
    ModelBytes bytes(model);
    return Converter(bytes, options).convert();
  });
}

}  // namespace ndtape
