#pragma once

namespace ndtape::detail {

/// Holds a mutex that exists once in the process, for brief bookkeeping in headers. It does not nest.
class ProcessLock {
 public:
  ProcessLock();
  ~ProcessLock();
  ProcessLock(const ProcessLock&) = delete;
  ProcessLock& operator=(const ProcessLock&) = delete;
};

/// An address that no other running thread gets.
const void* this_thread_key() noexcept;

}  // namespace ndtape::detail
