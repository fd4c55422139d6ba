#include "formats/zip_reader.hpp"

#include <algorithm>
#include <istream>

#include <zip.h>

#include "formats/elements.hpp"
#include "formats/files.hpp"
#include "formats/names.hpp"
#include "formats/other_formats.hpp"

namespace ndtape::detail {
namespace {

/// At best, deflate spends two bits on a run of 258 bytes.
constexpr std::uint64_t max_deflate_ratio = 1032;

/// An entry as the unbuffered source of a stream. It tells its position and its size, but cannot move.
class EntryBuffer : public std::streambuf {
 public:
  EntryBuffer(zip_t* archive, const ZipReader::Entry& entry)
      : file_(zip_fopen_index(archive, entry.index, 0), zip_fclose), size_(static_cast<std::int64_t>(entry.size)) {
    if (!file_) refuse("is damaged: {}", zip_strerror(archive));
  }

 private:
  std::streamsize xsgetn(char* bytes, std::streamsize count) override {
    // Each block is still in the cache when its CRC is taken.
    constexpr std::streamsize block_bytes = 1 << 18;
    std::streamsize done = 0;
    while (done < count) {
      const zip_int64_t got = zip_fread(file_.get(), bytes + done, std::min(block_bytes, count - done));
      if (got < 0) refuse("is damaged: {}", zip_file_strerror(file_.get()));
      position_ += got;
      if (got == 0 ? position_ < size_ : position_ > size_) refuse("is damaged: it is not {} bytes long", size_);
      if (got == 0) break;
      done += got;
    }
    return done;
  }

  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode) override {
    if (offset != 0 || from == std::ios::beg) return -1;
    return from == std::ios::end ? size_ : position_;
  }

  pos_type seekpos(pos_type position, std::ios::openmode) override { return position == position_ ? position_ : -1; }

  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
  std::int64_t size_, position_ = 0;
};

[[noreturn]] void refuse_archive(std::string_view start, int code) {
  const bool starts_as_zip = start.starts_with("PK") || start == "P";
  if (!starts_as_zip) refuse_if_recognised(start);
  if (code == ZIP_ER_NOZIP && starts_as_zip) refuse("is truncated or damaged: no zip directory ends it");
  if (code == ZIP_ER_NOZIP) refuse("is not a zip archive");
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  // Newer versions of libzip tell more kinds of a missing end apart.
#ifdef ZIP_ER_TRUNCATED_ZIP
  if (code == ZIP_ER_TRUNCATED_ZIP) code = ZIP_ER_INCONS;
#endif
  if (code == ZIP_ER_INCONS && starts_as_zip) refuse("is truncated or damaged: {}", cause);
  refuse("cannot be read as a zip archive: {}", cause);
}

}  // namespace

ZipReader::ZipReader(const std::string& path, std::istream& file)
    : archive_(nullptr, zip_discard), bytes_(file_size(file)) {
  auto unclaimed = static_cast<std::uint64_t>(bytes_);
  const std::string start = read_up_to(file, telling_bytes);
  int code = ZIP_ER_NOZIP;
  // Some versions of libzip take an empty file for an empty archive.
  if (unclaimed > 0) archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
  if (!archive_) refuse_archive(start, code);
  // Four bytes and some zeros, which an array may well hold, pass for the directory of an empty archive.
  if (zip_get_num_entries(archive_.get(), 0) == 0 && !start.starts_with("PK\5\6")) refuse_archive(start, ZIP_ER_NOZIP);

  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    zip_stat_t stat;
    if (zip_stat_index(archive_.get(), index, 0, &stat) < 0) refuse("is damaged: {}", zip_strerror(archive_.get()));
    const bool encrypted = stat.encryption_method != ZIP_EM_NONE;
    entries_.push_back({stat.name, stat.index, stat.size, stat.comp_size, stat.comp_method, encrypted});
    // Counting down also stops entries that share their bytes from growing without bound.
    if (stat.comp_size > unclaimed) {
      refuse("is damaged: its entries, up to {}, claim more bytes than it has", shown(stat.name));
    }
    unclaimed -= stat.comp_size;
  }
}

void ZipReader::check(const Entry& entry) {
  if (entry.encrypted) refuse("is encrypted; unzip it with its password, and zip it again without one");
  if (entry.method != ZIP_CM_STORE && entry.method != ZIP_CM_DEFLATE) {
    refuse("is compressed by zip method {}; zip it again with deflate, or with no compression", entry.method);
  }
  const bool possible = entry.method == ZIP_CM_STORE ? entry.size == entry.compressed_size
                                                     : entry.size / max_deflate_ratio <= entry.compressed_size;
  if (!possible) refuse("claims {} bytes, which its {} in the archive cannot hold", entry.size, entry.compressed_size);
}

void ZipReader::read(const Entry& entry, FunctionRef<void(std::istream&)> use) {
  // The CRC is only checked by a read that meets the end.
  const auto read_to_end = [](std::istream& stream) {
    char rest[1 << 14];
    while (stream.rdbuf()->sgetn(rest, sizeof rest) > 0) continue;
  };
  // An entry that would take far more memory than it takes of the file is verified before its size is believed.
  // For the others, a second pass would double the time to save little.
  if (entry.size > (1 << 20) && entry.size / 4 > entry.compressed_size) peek(entry, read_to_end);
  peek(entry, [&](std::istream& stream) {
    use(stream);
    read_to_end(stream);
  });
}

void ZipReader::peek(const Entry& entry, FunctionRef<void(std::istream&)> use) {
  EntryBuffer buffer(archive_.get(), entry);
  std::istream stream(&buffer);
  // So that the buffer's refusals come through.
  stream.exceptions(std::ios::badbit);
  use(stream);
}

}  // namespace ndtape::detail
