#include "backends/cpu/scratch.hpp"

#include <new>
#include <utility>

namespace ndtape::detail::cpu {
namespace {

constexpr std::align_val_t alignment{64};

// These have no destructors, so that a kernel in some later destructor gets new memory rather than freed memory.
thread_local void* memory = nullptr;
thread_local bool released = false;

struct Release {
  ~Release() {
    ::operator delete(std::exchange(memory, nullptr), alignment);
    released = true;
  }
};

}  // namespace

void* thread_scratch() {
  if (memory == nullptr) {
    memory = ::operator new(scratch_bytes, alignment);
    if (!released) thread_local const Release release;
  }
  return memory;
}

}  // namespace ndtape::detail::cpu
