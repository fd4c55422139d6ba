#pragma once

namespace ndtape::detail {

/// Caps `num_threads()` for the calling thread, and for the tasks that it starts, until the scope ends. 0 adds no cap.
class ThreadLimit {
 public:
  explicit ThreadLimit(int most) noexcept;
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int outer_;
};

}  // namespace ndtape::detail
