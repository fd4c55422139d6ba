#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace ndtape::detail {

/// A path argument: any string, or a std::filesystem::path. That header would add a third of a second to every build.
class FileName {
 public:
  FileName(const char* text) : text_(text != nullptr ? text : "") {}
  FileName(std::string_view text) : text_(text) {}
  FileName(std::string text) : text_(std::move(text)) {}
  template <class Path>
    requires std::is_same_v<decltype(std::declval<const Path&>().string()), std::string>
  FileName(const Path& path) : text_(path.string()) {}

  const std::string& text() const noexcept { return text_; }

 private:
  std::string text_;
};

}  // namespace ndtape::detail
