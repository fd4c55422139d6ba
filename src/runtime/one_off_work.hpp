#pragma once

namespace ndtape::detail {

/// While an active one lives, the blocks that its thread takes from the system replace cached ones. Work that is not
/// going to be repeated then peaks at the memory that it uses at once, and not at the sum over its sizes.
class OneOffWork {
 public:
  explicit OneOffWork(bool active = true) noexcept;
  ~OneOffWork();
  OneOffWork(const OneOffWork&) = delete;
  OneOffWork& operator=(const OneOffWork&) = delete;

 private:
  bool outer_;
};

}  // namespace ndtape::detail
