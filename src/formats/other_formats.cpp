#include "formats/other_formats.hpp"

#include <algorithm>

#include "ndtape/core/error.hpp"

namespace ndtape::detail {
namespace {

bool is_text(std::string_view bytes) {
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  return is_utf16 || std::ranges::none_of(bytes, [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); });
}

}  // namespace

void refuse_if_recognised(std::string_view start) {
  if (start.empty()) refuse("is empty");
  if (start.starts_with("\x93NUMPY")) refuse("is a .npy file; load_npy reads it");
  if (start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) {
    refuse("is a safetensors file; load_safetensors reads it");
  }
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) {
    refuse("is a zip archive; load_npz reads a .npz file, and a PyTorch checkpoint must be saved as safetensors");
  }
  if (start.starts_with("\x1f\x8b")) refuse("is compressed with gzip; gunzip it first");
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    refuse("is a Python pickle; load it in Python and save its arrays with NumPy or as safetensors");
  }
  if (start.starts_with("version https://git-lfs")) {
    refuse("is a Git LFS pointer; `git lfs pull` fetches the real file");
  }
  if (is_text(start)) refuse("holds text, not arrays in a binary format");
}

}  // namespace ndtape::detail
