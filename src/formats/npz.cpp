// A .npz file is a zip archive with one entry in the .npy format for each array, named by its key and ".npy".

#include "ndtape/io/npz.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "formats/elements.hpp"
#include "formats/files.hpp"
#include "formats/members.hpp"
#include "formats/names.hpp"
#include "formats/safetensors_json.hpp"
#include "formats/zip_reader.hpp"
#include "formats/zip_writer.hpp"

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

/// By default a file may inflate to 1 GiB, or to this many times its size.
constexpr std::int64_t free_bytes = std::int64_t{1} << 30, max_ratio = 100;

using Entries = std::map<std::string, const ZipReader::Entry*>;

Entries entries_by_key(const ZipReader& archive) {
  Entries entries;
  for (const ZipReader::Entry& entry : archive.entries()) {
    if (is_litter(entry.name)) continue;
    speaking_of(subject_of(entry), [&] { ZipReader::check(entry); });
    std::string_view key = entry.name;
    if (key.ends_with(suffix)) key.remove_suffix(suffix.size());
    if (!entries.emplace(key, &entry).second) refuse("has two entries for the name {}", shown(key));
  }
  return entries;
}

/// From the entries' headers alone. As in NumPy, other files may lie among the arrays.
Members members_of(ZipReader& archive, const Entries& entries) {
  Members members;
  bool has_npy = false;
  for (const auto& [key, keyed] : entries) {
    const ZipReader::Entry& entry = *keyed;
    Member& member = members[key] = {"a file that is not in the .npy format", Shape::unknown(), false};
    speaking_of(subject_of(entry), [&] {
      bool is_npy = entry.name.ends_with(suffix);
      if (!is_npy)
        archive.peek(entry,
                     [&](std::istream& stream) { is_npy = read_up_to(stream, std::ssize(npy_magic)) == npy_magic; });
      if (is_npy) archive.peek(entry, [&](std::istream& stream) { member = member_of(read_npy_header(stream)); });
      has_npy |= is_npy;
    });
  }
  // Another kind of archive, such as a PyTorch checkpoint. Its first entry's refusal tells which.
  if (!has_npy && !entries.empty()) {
    const ZipReader::Entry& first = *entries.begin()->second;
    speaking_of(subject_of(first), [&] { archive.peek(first, [](std::istream& stream) { read_npy_header(stream); }); });
  }
  return members;
}

NamedArrays read_npz(ZipReader archive, const NpzLoadOptions& options) {
  const Entries entries = entries_by_key(archive);
  std::int64_t inflated = 0;
  for (const auto& keyed : entries) inflated += static_cast<std::int64_t>(keyed.second->size);
  if (const std::int64_t most = options.max_bytes.value_or(std::max(free_bytes, max_ratio * archive.bytes()));
      inflated > most)
    refuse("would inflate to {} bytes, past the limit of {}; the option max_bytes raises it", inflated, most);

  NamedArrays arrays;
  for (const auto& keyed : members_of(archive, entries)) {
    const ZipReader::Entry& entry = *entries.at(keyed.first);
    // An entry that is left out is verified too, so that a damaged dtype does not pass for another one.
    const auto read = [&](std::istream& stream) {
      if (keyed.second.loads_unchanged) {
        arrays.emplace(keyed.first, read_npy(stream));
      } else {
        arrays.unread().emplace(keyed.first, keyed.second.type);
      }
    };
    speaking_of(subject_of(entry), [&] { archive.read(entry, read); });
  }
  require_some_array(arrays);
  return arrays;
}

/// The size below which `load_npz` would take an archive of these entries for a zip bomb.
std::int64_t least_bytes(const std::vector<NpyEntry>& entries) {
  std::int64_t inflated = 0;
  for (const NpyEntry& entry : entries) {
    if (__builtin_add_overflow(inflated, entry.content.bytes(), &inflated)) refuse("no file can hold so much");
  }
  return inflated > free_bytes ? inflated / max_ratio + 1 : 0;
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

Members npz_members(const std::string& path) {
  std::ifstream file = open_file(path);
  return speaking_of(fmt::format("\"{}\"", path), [&] {
    ZipReader archive(path, file);
    return members_of(archive, entries_by_key(archive));
  });
}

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
                        [&] { detail::write_zip(file, entries, options.compress, detail::least_bytes(entries)); });
  };
  detail::on_behalf_of("save_npz", [&] { detail::replace_file(path.text(), detail::Format::npz, write); });
}

}  // namespace ndtape
