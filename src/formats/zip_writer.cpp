// libzip drives the work: it pulls each entry's bytes from one callback, and pushes the archive's to another.

#include "formats/zip_writer.hpp"

#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <ostream>
#include <tuple>

#include <zip.h>

#include "formats/elements.hpp"

namespace ndtape::detail {
namespace {

/// zlib's default, which NumPy uses too.
constexpr int deflate_level = 6;
/// Noon on 1980-01-01, the format's first day. libzip goes through local time, and no time zone skipped that hour.
constexpr zip_uint16_t dos_time = 12 << 11, dos_date = 1 << 5 | 1;
constexpr zip_uint32_t unix_mode = 0100644;

/// One of libzip's sources. An exception cannot cross its C code, and waits in `failure`.
class Source {
 public:
  explicit Source(std::exception_ptr& failure) : failure_(failure) {}
  virtual ~Source() = default;

  zip_source_t* create() {
    zip_source_t* source = zip_source_function_create(call, this, nullptr);
    if (source == nullptr) throw std::bad_alloc();
    return source;
  }

 private:
  virtual zip_int64_t serve(zip_source_cmd_t command, void* data, zip_int64_t length) = 0;

  static zip_int64_t call(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) noexcept {
    if (command == ZIP_SOURCE_ERROR) {
      const zip_error_t error{ZIP_ER_WRITE, 0, nullptr};
      return zip_error_to_data(&error, data, length);
    }
    auto& source = *static_cast<Source*>(self);
    if (source.failure_ && command == ZIP_SOURCE_WRITE) return -1;
    try {
      return source.serve(command, data, static_cast<zip_int64_t>(length));
    } catch (...) {
      if (!source.failure_) source.failure_ = std::current_exception();
      // libzip 1.7 leaks its filters if it is not told the position. The write that follows fails in its place.
      return command == ZIP_SOURCE_TELL_WRITE ? 0 : -1;
    }
  }

  std::exception_ptr& failure_;
};

class NpySource : public Source {
 public:
  NpySource(const NpyWriter& npy, std::exception_ptr& failure) : Source(failure), npy_(npy) {}

  bool is_finished() const { return finished_; }

 private:
  zip_int64_t serve(zip_source_cmd_t command, void* data, zip_int64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        static_cast<zip_stat_t*>(data)->size = npy_.bytes();
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_OPEN:
        blocks_.emplace(npy_.elements());
        block_ = npy_.header();
        return 0;
      case ZIP_SOURCE_READ:
        if (block_.empty()) block_ = blocks_->next();
        length = static_cast<zip_int64_t>(block_.copy(static_cast<char*>(data), length));
        block_.remove_prefix(length);
        return length;
      case ZIP_SOURCE_CLOSE:
        blocks_.reset();
        finished_ = true;
        return 0;
      default:
        return 0;
    }
  }

  const NpyWriter& npy_;
  std::optional<ElementBlocks> blocks_;
  std::string_view block_;
  bool finished_ = false;
};

/// To libzip, an empty file that can be written.
class Destination : public Source {
 public:
  Destination(std::ostream& stream, std::int64_t least_bytes, const std::deque<NpySource>& sources,
              std::exception_ptr& failure)
      : Source(failure), stream_(stream), least_bytes_(least_bytes), sources_(sources) {}

 private:
  zip_int64_t serve(zip_source_cmd_t command, void* data, zip_int64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_WRITE:
        stream_.write(static_cast<const char*>(data), length);
        return length;
      case ZIP_SOURCE_TELL_WRITE:
        return stream_.tellp();
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto [offset, whence] = *static_cast<const zip_source_args_seek_t*>(data);
        const std::streamoff before = stream_.tellp();
        stream_.seekp(offset, whence == SEEK_SET ? std::ios::beg : whence == SEEK_CUR ? std::ios::cur : std::ios::end);
        // libzip goes back to complete each entry's header, and returns. After the last, it asks where it is, and puts
        // the directory there.
        if (sources_.back().is_finished() && stream_.tellp() > before) pad();
        return 0;
      }
      default:
        return 0;
    }
  }

  void pad() {
    const char zeros[1 << 12] = {};
    for (std::int64_t end = stream_.tellp(); end < least_bytes_; end += sizeof zeros)
      stream_.write(zeros, sizeof zeros);
  }

  std::ostream& stream_;
  std::int64_t least_bytes_;
  const std::deque<NpySource>& sources_;
};

}  // namespace

void write_zip(std::ostream& stream, std::span<const NpyEntry> entries, bool compress, std::int64_t least_bytes) {
  if (entries.empty()) {
    // libzip would write nothing. An empty archive is the record that ends a directory, with every field zero.
    stream << "PK\5\6" << std::string(18, '\0');
    return;
  }

  // These outlive the archive, which calls them until it is freed.
  std::exception_ptr failure;
  std::deque<NpySource> sources;
  Destination destination(stream, least_bytes, sources, failure);

  using OwnedSource = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;
  OwnedSource output(destination.create(), zip_source_free);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open_from_source(output.get(), ZIP_TRUNCATE, nullptr),
                                                   zip_discard);
  if (!archive) throw std::bad_alloc();
  std::ignore = output.release();

  const auto checked = [&](zip_int64_t result) {
    if (result >= 0) return result;
    if (failure) std::rethrow_exception(failure);
    refuse("{}", zip_strerror(archive.get()));
  };
  for (const NpyEntry& entry : entries) {
    OwnedSource source(sources.emplace_back(entry.content, failure).create(), zip_source_free);
    const zip_int64_t index = checked(zip_file_add(archive.get(), entry.name.c_str(), source.get(), ZIP_FL_ENC_UTF_8));
    std::ignore = source.release();
    checked(zip_set_file_compression(archive.get(), index, compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE, deflate_level));
    checked(zip_file_set_dostime(archive.get(), index, dos_time, dos_date, 0));
    checked(zip_file_set_external_attributes(archive.get(), index, 0, ZIP_OPSYS_UNIX, unix_mode << 16));
  }
  checked(zip_close(archive.get()));
  std::ignore = archive.release();
  // libzip does not check every call that it makes.
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ndtape::detail
