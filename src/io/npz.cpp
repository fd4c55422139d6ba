// A .npz file is a zip archive with one entry in the .npy format for each array, named by its key and ".npy".

#include "ndtape/io/npz.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "io/files.hpp"
#include "io/names.hpp"
#include "io/safetensors_json.hpp"
#include "io/zip_reader.hpp"
#include "io/zip_writer.hpp"

namespace ndtape {
namespace detail {
namespace {

constexpr std::string_view suffix = ".npy";
constexpr std::size_t max_key_bytes = UINT16_MAX - suffix.size();

/// Whether an entry is a directory, or what macOS adds to a folder.
bool is_litter(const std::string& name) {
  const std::string path = '/' + name;
  return name.ends_with('/') || path.ends_with("/.DS_Store") || path.find("/__MACOSX/") != std::string::npos;
}

std::string subject_of(const ZipReader::Entry& entry) { return fmt::format("has an entry {} that", shown(entry.name)); }

NamedArrays read_npz(ZipReader archive, const NpzLoadOptions& options) {
  std::int64_t packed = 0, inflated = 0;
  std::map<std::string_view, const ZipReader::Entry*> entries;
  for (const ZipReader::Entry& entry : archive.entries()) {
    if (is_litter(entry.name)) continue;
    speaking_of(subject_of(entry), [&] { ZipReader::check(entry); });
    std::string_view key = entry.name;
    if (key.ends_with(suffix)) key.remove_suffix(suffix.size());
    if (!entries.emplace(key, &entry).second) refuse("has two entries for the name {}", shown(key));
    packed += static_cast<std::int64_t>(entry.compressed_size);
    inflated += static_cast<std::int64_t>(entry.size);
  }
  if (const std::int64_t most = options.max_bytes.value_or(std::max(std::int64_t{1} << 30, 100 * packed));
      inflated > most)
    refuse("would inflate to {} bytes, past the limit of {}; the option max_bytes raises it", inflated, most);

  NamedArrays arrays;
  for (const auto& keyed : entries) {
    const std::string subject = subject_of(*keyed.second);
    const auto read = [&](std::istream& stream) { arrays.emplace(keyed.first, read_npy(stream)); };
    speaking_of(subject, [&] { archive.read(*keyed.second, read); });
  }
  return arrays;
}

/// Refuses a key that would not be read back as it is, here or by NumPy.
std::string entry_name(const std::string& key, const NamedArrays& arrays) {
  if (key.size() > max_key_bytes) refuse("the name takes {} bytes; the limit is {}", key.size(), max_key_bytes);
  require_utf8(key);
  if (std::ranges::any_of(key, [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; })) {
    refuse("the name holds a control character");
  }
  std::string name = key + std::string(suffix);
  if (is_litter(name)) refuse("a folder named __MACOSX is passed over on loading");
  if (arrays.contains(name)) refuse("NumPy would also give this array for the name {}", shown(name));
  return name;
}

}  // namespace
}  // namespace detail

NamedArrays load_npz(const detail::FileName& path, const NpzLoadOptions& options) {
  return detail::on_behalf_of("load_npz", [&] {
    std::ifstream file = detail::open_file(path.text());
    return detail::speaking_of(fmt::format("\"{}\"", path.text()),
                               [&] { return detail::read_npz(detail::ZipReader(path.text(), file), options); });
  });
}

void save_npz(const detail::FileName& path, const NamedArrays& arrays, const NpzOptions& options) {
  std::vector<detail::NpyEntry> entries;
  entries.reserve(arrays.size());
  for (const auto& [key, x] : arrays) {
    try {
      entries.push_back({detail::entry_name(key, arrays), detail::NpyWriter(x)});
    } catch (const Error& error) {
      detail::fail("save_npz", "cannot write {} to \"{}\": {}", detail::shown(key), path.text(), error.cause());
    }
  }
  const auto write = [&](std::ostream& file) {
    detail::speaking_of(fmt::format("cannot write \"{}\":", path.text()),
                        [&] { detail::write_zip(file, entries, options.compress); });
  };
  detail::on_behalf_of("save_npz", [&] { detail::replace_file(path.text(), write); });
}

}  // namespace ndtape
