#include "formats/mapped_file.hpp"

#include <cerrno>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ndtape/core/from_values.hpp"

namespace ndtape::detail {

MappedFile::MappedFile(const std::string& path, std::int64_t size) : size_(static_cast<std::size_t>(size)) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse("cannot be mapped: {}", std::generic_category().message(errno));
  struct stat status {};
  const bool fits = ::fstat(descriptor, &status) == 0 && status.st_size == size;
  // Without a reservation of swap space, a file that is larger than memory can be mapped too.
  memory_ = fits ? ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0) : nullptr;
  const int cause = errno;
  ::close(descriptor);
  if (!fits) refuse("has changed while it was read");
  if (memory_ == MAP_FAILED) refuse("cannot be mapped: {}", std::generic_category().message(cause));
}

MappedFile::~MappedFile() { ::munmap(memory_, size_); }

NDArray mapped_array(std::shared_ptr<const MappedFile> file, std::int64_t offset, const Shape& shape, DType dtype) {
  struct Owner final : Lender {
    std::shared_ptr<const MappedFile> file;
  };
  auto owner = std::make_unique<Owner>();
  char* const first = file->bytes() + offset;
  owner->file = std::move(file);
  NDArray x = borrow_memory(first, dtype, false, shape, nullptr, owner.release());
  // Nobody else has a pointer into it, so tapes need not copy it.
  storage(x).exposed = false;
  return x;
}

}  // namespace ndtape::detail
