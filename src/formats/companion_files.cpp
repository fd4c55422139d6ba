#include "formats/companion_files.hpp"

#include <algorithm>

#include "ndtape/core/error.hpp"

namespace ndtape::detail {

namespace fs = std::filesystem;

fs::path companion_file(const fs::path& model, std::string_view name) {
  if (name.empty() || name.size() > 4096 || name.find('\0') != std::string_view::npos) refuse("is no file name");
  const fs::path relative(name);
  if (relative.has_root_path() || std::find(relative.begin(), relative.end(), "..") != relative.end())
    refuse("is outside the model's folder");
  try {
    const fs::path named = fs::canonical(model.parent_path() / "."), linked = fs::canonical(model).parent_path();
    // A broken link beside the model is a fault, and no reason to take another file of that name.
    fs::path file = fs::canonical((fs::exists(fs::symlink_status(named / relative)) ? named : linked) / relative);
    const auto holds = [&](const fs::path& folder) {
      return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
    };
    if (!holds(named) && !holds(linked)) refuse("is a link that leads outside the model's folder");
    if (!fs::is_regular_file(file)) refuse("is no regular file");
    return file;
  } catch (const fs::filesystem_error& error) {
    refuse("cannot be opened: {}", error.code().message());
  }
}

}  // namespace ndtape::detail
