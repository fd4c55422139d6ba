#include "check/sandbox.hpp"

#include <algorithm>
#include <cstring>

namespace ndtape::detail {

// Muted, it hears of writes and leaves ops on their fast path.
Sandbox::Sandbox() {
  mute();
  attach();
}

Sandbox::~Sandbox() { restore(); }

void Sandbox::begin_call(bool replay) {
  if (replay) restore();
  made_in_call_ = {};
  in_call_ = true;
}

void Sandbox::end_call() noexcept {
  in_call_ = false;
  std::erase_if(backups_, [](const auto& backup) { return Internals::storage(backup.second.whole).unique(); });
}

bool Sandbox::has_written() const {
  return std::any_of(backups_.begin(), backups_.end(), [](const auto& backup) {
    const NDArray& whole = backup.second.whole;
    return is_inexact(whole.dtype()) && !whole.is_stale() &&
           std::memcmp(raw(whole).base, raw(backup.second.elements).base, storage(whole).bytes) != 0;
  });
}

void Sandbox::before_write(const NDArray& x, bool) {
  const Storage& memory = storage(x);
  if (!in_call_ || memory.bytes == 0 || backups_.contains(&memory)) return;
  const bool is_borrowed = lender_of(memory) != nullptr && memory.exposed;
  if (!is_borrowed && made_in_call_.contains(memory)) return;
  NDArray whole = whole_storage(x);
  NDArray elements = from_elements(raw(whole).base, whole.shape(), whole.dtype());
  backups_.emplace(&memory, Backup{std::move(whole), std::move(elements)});
}

void Sandbox::restore() noexcept {
  for (const auto& [memory, backup] : backups_) {
    if (!backup.whole.is_stale()) std::memcpy(memory->data, raw(backup.elements).base, memory->bytes);
  }
}

}  // namespace ndtape::detail
