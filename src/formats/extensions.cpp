#include "formats/extensions.hpp"

#include <string_view>

#include "ndtape/core/error.hpp"

namespace ndtape::detail {
namespace {

struct Extensions {
  std::string_view usual;
  /// Others that are true of such a file. These lists have a space around each entry.
  std::string_view also;
};

/// In the order of Format.
constexpr Extensions extensions[] = {{".npy", ""},
                                     {".npz", " .zip "},
                                     {".safetensors", ""},
                                     {".ndtape", " .safetensors "},
                                     {".json", " .txt .yaml .yml "},
                                     {".onnx", " .pb "},
                                     {".data", ""}};

constexpr std::string_view known =
    " .npy .npz .safetensors .ndtape"
    " .onnx .ort .pb .pbtxt .tflite .keras .pt .pth .pt2 .pte .gguf .mlmodel .mlpackage .caffemodel"
    " .pkl .pickle .joblib .h5 .hdf5 .hdf .mat .nc .zarr .fits .parquet .arrow .feather .msgpack .xlsx"
    " .json .jsonl .csv .tsv .txt .xml .yaml .yml .html .dot .svg .pdf .png .jpg .jpeg .tif .tiff .bmp .wav"
    " .zip .gz .tgz .tar .bz2 .xz .zst .7z ";

}  // namespace

std::string extension_of(const std::string& path) {
  const std::size_t dot = path.find_last_of("./");
  std::string extension = dot != std::string::npos && path[dot] == '.' ? path.substr(dot) : "";
  for (char& c : extension) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return extension;
}

void require_fitting_name(const std::string& path, Format format) {
  const std::string extension = extension_of(path), entry = ' ' + extension + ' ';
  const auto& [usual, also] = extensions[static_cast<int>(format)];
  if (extension == usual || also.find(entry) != also.npos || known.find(entry) == known.npos) return;
  refuse("cannot write \"{}\": the name promises a {} file, and this is the {} format; end the name in {}", path,
         extension, usual, usual);
}

}  // namespace ndtape::detail
