#include "formats/files.hpp"

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/elements.hpp"
#include "ndtape/core/error.hpp"

namespace ndtape::detail {
namespace {

namespace fs = std::filesystem;

/// Turns a system call's failure into an exception.
template <class Result> Result checked(Result result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

void check_name(const std::string& path) {
  if (path.empty()) refuse("the file name is empty");
  if (path.find('\0') != std::string::npos) refuse("the file name \"{}\" goes on after a null character", path.c_str());
  std::error_code unreachable;
  if (fs::is_directory(path, unreachable)) refuse("\"{}\" is a directory, not a file", path);
}

/// An open file, as the end of a stream. A failed write or seek throws the system's reason.
class OutputFile : public std::streambuf {
 public:
  explicit OutputFile(int descriptor) : descriptor_(checked(descriptor)) {}
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() override {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  int descriptor() const { return descriptor_; }
  void close() { checked(::close(std::exchange(descriptor_, -1))); }

  void fill(FunctionRef<void(std::ostream&)> write) {
    std::ostream stream(this);
    stream.exceptions(std::ios::badbit);
    write(stream);
    stream.flush();
  }

 private:
  static constexpr std::streamsize buffer_bytes = 1 << 16;

  void write_now(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
      if (written >= 0 || errno != EINTR) bytes.remove_prefix(static_cast<std::size_t>(checked(written)));
    }
  }

  int sync() override {
    write_now(pending_);
    pending_.clear();
    return 0;
  }

  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    if (std::ssize(pending_) + count >= buffer_bytes) sync();
    if (count >= buffer_bytes) {
      write_now({bytes, bytes + count});
    } else {
      pending_.append(bytes, static_cast<std::size_t>(count));
    }
    return count;
  }

  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode) override {
    sync();
    const int whence = from == std::ios::beg ? SEEK_SET : from == std::ios::cur ? SEEK_CUR : SEEK_END;
    return checked(::lseek(descriptor_, offset, whence));
  }

  int_type overflow(int_type next) override {
    const char byte = traits_type::to_char_type(next);
    if (next != traits_type::eof()) xsputn(&byte, 1);
    return traits_type::not_eof(next);
  }

  int descriptor_;
  std::string pending_;
};

/// Where a chain of links ends, whether or not a file is there. The chain must not be a loop.
fs::path link_target(fs::path path) {
  while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  return path;
}

/// Creates a file in `folder` under a name that nothing else has, and sets `name` to it.
int create_temporary(const fs::path& folder, mode_t mode, fs::path& name) {
  static std::atomic<unsigned> count;
  while (true) {
    name = folder / fmt::format(".ndtape-{}-{}.tmp", ::getpid(), count++);
    const int descriptor = ::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor >= 0 || errno != EEXIST) return descriptor;
  }
}

void inherit_access(int descriptor, const struct stat& old) {
  // Only root may give a file away, but anyone may hand it to a group of their own.
  [[maybe_unused]] const bool kept = ::fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                                     ::fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  // File systems without permissions refuse this, and have none to lose.
  ::fchmod(descriptor, old.st_mode & 07777);
}

/// Makes a rename survive a power cut where the file system allows. The save has happened either way.
void sync_folder(const fs::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

void write_and_rename(const fs::path& target, const struct stat* old, FunctionRef<void(std::ostream&)> write) {
  // A rename would not notice that the file is write-protected.
  if (old != nullptr) checked(::faccessat(AT_FDCWD, target.c_str(), W_OK, AT_EACCESS));
  // Nothing may fail after the rename, not even an allocation.
  const fs::path folder = target.parent_path() / ".";
  fs::path temporary;
  OutputFile file(create_temporary(folder, old != nullptr ? 0600 : 0666, temporary));
  try {
    file.fill(write);
    if (old != nullptr) inherit_access(file.descriptor(), *old);
    checked(::fsync(file.descriptor()));
    file.close();
    fs::rename(temporary, target);
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
  sync_folder(folder);
}

}  // namespace

std::ifstream open_file(const std::string& path) {
  check_name(path);
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("cannot open \"{}\": {}", path, std::generic_category().message(errno));
  return file;
}

std::int64_t file_size(std::istream& file) {
  const std::optional<std::int64_t> size = bytes_left(file);
  if (!size) refuse("is a pipe or the like, which cannot be measured; copy it to a file first");
  return *size;
}

void replace_file(const std::string& path, Format format, FunctionRef<void(std::ostream&)> write) {
  check_name(path);
  require_fitting_name(path, format);
  try {
    struct stat old {};
    const int found = ::stat(path.c_str(), &old);
    if (found < 0 && errno != ENOENT) checked(found);
    if (found < 0 || S_ISREG(old.st_mode)) {
      write_and_rename(link_target(path), found < 0 ? nullptr : &old, write);
    } else {
      OutputFile device(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
      device.fill(write);
      device.close();
    }
  } catch (const std::system_error& error) {
    refuse("cannot write \"{}\": {}", path, error.code().message());
  }
}

}  // namespace ndtape::detail
