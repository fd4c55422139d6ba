#pragma once

#include <cstddef>
#include <new>

#include <sys/mman.h>
#include <unistd.h>

namespace ndtape::test {

/// Zeroed elements between two inaccessible pages. They end at the second, so that any access past the end faults,
/// even the masked and vector accesses that sanitizers miss.
template <class T> class FencedBuffer {
 public:
  explicit FencedBuffer(std::size_t size) : size_(size) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t usable = (size * sizeof(T) + page - 1) / page * page;
    mapped_bytes_ = usable + 2 * page;
    mapping_ = mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    char* first = static_cast<char*>(mapping_) + page;
    if (usable > 0 && mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) {
      munmap(mapping_, mapped_bytes_);
      throw std::bad_alloc();
    }
    data_ = reinterpret_cast<T*>(first + usable) - size;
  }
  FencedBuffer(const FencedBuffer&) = delete;
  FencedBuffer& operator=(const FencedBuffer&) = delete;
  ~FencedBuffer() { munmap(mapping_, mapped_bytes_); }

  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }

 private:
  std::size_t size_;
  std::size_t mapped_bytes_;
  void* mapping_;
  T* data_;
};

}  // namespace ndtape::test
