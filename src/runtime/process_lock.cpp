#include "ndtape/core/process_lock.hpp"

#include <mutex>

namespace ndtape::detail {
namespace {

constinit std::mutex process_mutex;

}  // namespace

ProcessLock::ProcessLock() { process_mutex.lock(); }
ProcessLock::~ProcessLock() { process_mutex.unlock(); }

const void* this_thread_key() noexcept {
  static thread_local char key;
  return &key;
}

}  // namespace ndtape::detail
