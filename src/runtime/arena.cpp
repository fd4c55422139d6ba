#include "runtime/arena.hpp"

#include <algorithm>
#include <new>

namespace ndtape::detail {

constinit thread_local ThreadScopes thread_scopes;

namespace {

constexpr std::size_t smallest_chunk = std::size_t{64} << 10;

/// For a figure that one thread writes and any may read.
void set(std::atomic<std::size_t>& figure, std::size_t value) noexcept {
  figure.store(value, std::memory_order_relaxed);
}

void free_header(Storage* header) noexcept {
  header->kind = Storage::Kind::plain;
  destroy_storage(header);
}

/// A scope on the heap may outlive its thread.
struct CloseAtThreadEnd {
  ~CloseAtThreadEnd() {
    while (Arena* arena = thread_scopes.first) arena->close(arena->generation());
  }
};

}  // namespace

void ThreadScopes::refresh() noexcept {
  for (Arena** link = &first; *link != nullptr;) {
    if ((*link)->is_open(0)) {
      std::exchange(*link, (*link)->outer_)->leave_home();
    } else {
      link = &(*link)->outer_;
    }
  }
  current = first != nullptr && first->serial_ > hidden_up_to ? first : nullptr;
}

Arena::Arena(std::string_view name, const WorkspaceOptions& options)
    : name_(name), limit_(options.limit_bytes.value_or(SIZE_MAX)), needed_(options.initial_bytes) {
  if (name.empty()) refuse("the name is empty");
  if (needed_ > limit_) refuse("the initial size of \"{}\", {} bytes, is above its limit of {}", name, needed_, limit_);
  merge_chunks();
}

std::int64_t Arena::open() {
  [[maybe_unused]] static thread_local const CloseAtThreadEnd closer;
  ThreadScopes& scopes = thread_scopes;
  scopes.refresh();
  if (const void* home = nullptr; !home_.compare_exchange_strong(home, &scopes)) {
    refuse("the workspace \"{}\" is already open{}", name_, home == &scopes ? "" : " on another thread");
  }
  try {
    merge_chunks();
  } catch (...) {
    home_.store(nullptr);
    throw;
  }
  references_.fetch_add(scope_references + 1, std::memory_order_relaxed);
  const std::int64_t next = generation() + 1;
  generation_.store(next, std::memory_order_relaxed);
  open_.store(next, std::memory_order_release);
  outer_ = std::exchange(scopes.first, this);
  serial_ = ++scopes.last_serial;
  hidden_at_opening_ = scopes.hidden_up_to;
  scopes.current = this;
  return next;
}

void Arena::close(std::int64_t generation) noexcept {
  open_.compare_exchange_strong(generation, 0);
  thread_scopes.refresh();
}

void Arena::leave_home() noexcept {
  for (Storage*& list : free_) {
    while (list != nullptr) free_header(pop(list));
  }
  // The slack keeps slowly growing scopes from needing a new chunk each.
  if (chunks_.size() > 1) needed_ = std::max(needed_, std::min(taken_ + taken_ / 4, limit_));
  offset_ = taken_ = 0;
  set(in_use_, 0);
  const std::int64_t survivors = std::exchange(arrays_, 0);
  home_.store(nullptr);
  free_if_destroyed();
  drop(scope_references - survivors);
}

void Arena::destroy() noexcept {
  destroyed_.store(true);
  close(generation());
  free_if_destroyed();
  drop(1);
}

// The destroying thread and the home thread both try, and the later of them succeeds.
void Arena::free_if_destroyed() noexcept {
  if (const void* home = nullptr; destroyed() && home_.compare_exchange_strong(home, this)) free_chunks();
}

void Arena::drop(std::int64_t references) noexcept {
  if (references_.fetch_sub(references, std::memory_order_acq_rel) == references) delete this;
}

Arena* Arena::parent() const noexcept {
  return at_home() && outer_ != nullptr && outer_->serial_ > hidden_at_opening_ ? outer_ : nullptr;
}

void Arena::add_chunk(std::size_t bytes) {
  chunks_.push_back(StorageRef(allocate_storage(bytes)));
  set(capacity_, capacity() + bytes);
  offset_ = 0;
}

void Arena::free_chunks() noexcept {
  chunks_.clear();
  set(capacity_, 0);
}

// A chunk that an accessor still holds is left to it.
void Arena::merge_chunks() {
  if (chunks_.size() == 1 && chunks_[0].unique()) return;
  if (chunks_.size() == 1) needed_ = std::max(needed_, capacity());
  free_chunks();
  if (needed_ > 0) add_chunk(needed_);
}

Storage* Arena::new_block(std::size_t bytes, int size_class) {
  const std::size_t size = capacity_of(size_class);
  if (size > limit_ - taken_) {
    Storage** larger = std::find_if(free_ + size_class, free_ + class_count, [](Storage* list) { return list; });
    if (larger != free_ + class_count) return pop(*larger);
    refuse("{} more bytes do not fit the workspace \"{}\", whose scope has taken {} of its limit of {}", bytes, name_,
           taken_, limit_);
  }
  if (chunks_.empty() || size > chunks_.back()->bytes - offset_) {
    add_chunk(std::max(size, std::min(std::max(capacity(), smallest_chunk), limit_ - taken_)));
  }
  Storage* header = allocate_storage(sizeof(Tenancy));
  new (header->data) Tenancy{this, generation(), chunks_.back().get(), size_class};
  header->data = static_cast<char*>(chunks_.back()->data) + offset_;
  offset_ += size;
  taken_ += size;
  return header;
}

Storage* Arena::allocate(std::size_t bytes) {
  if (is_open(0)) [[unlikely]] {
    // Another thread has ended the scope.
    thread_scopes.refresh();
    return thread_scopes.current != nullptr ? thread_scopes.current->allocate(bytes) : allocate_storage(bytes);
  }
  if (bytes > largest_request) refuse("cannot allocate {} bytes", bytes);
  const int size_class = class_of(bytes);
  Storage* header = free_[size_class] != nullptr ? pop(free_[size_class]) : new_block(bytes, size_class);
  ++arrays_;
  set(in_use_, bytes_in_use() + capacity_of(tenancy_of(*header).size_class));
  void* const data = header->data;
  const std::uint8_t header_class = header->size_class;
  return new (header) Storage{.id = new_storage_id(),
                              .data = data,
                              .bytes = bytes,
                              .lender = nullptr,
                              .size_class = header_class,
                              .kind = Storage::Kind::in_workspace};
}

void Arena::release(Storage* storage) noexcept {
  const Tenancy& tenancy = tenancy_of(*storage);
  if (at_home() && tenancy.generation == generation()) {
    --arrays_;
    set(in_use_, bytes_in_use() - capacity_of(tenancy.size_class));
    return push(free_[tenancy.size_class], storage);
  }
  free_header(storage);
  drop(1);
}

std::string why_stale(const Storage& storage) {
  if (storage.kind == Storage::Kind::example) {
    return "stands for one example of a vmap, which cannot see this use of it; return it from the function, or pass it "
           "to a custom op as an input, and keep it from other threads";
  }
  const Tenancy& tenancy = tenancy_of(storage);
  return fmt::format("was made in generation {} of the workspace \"{}\", {}", tenancy.generation, tenancy.arena->name(),
                     tenancy.arena->destroyed() ? "which has been destroyed" : "whose scope has closed");
}

}  // namespace ndtape::detail
