#include "ndtape/core/workspace.hpp"

#include <memory>

#include "ndtape/core/pool.hpp"
#include "runtime/arena.hpp"

namespace ndtape {

using detail::thread_scopes;

Workspace::Workspace(std::string_view name, const WorkspaceOptions& options)
    : arena_(detail::on_behalf_of("Workspace", [&] { return new detail::Arena(name, options); })) {}

Workspace::~Workspace() { arena_->destroy(); }

std::string_view Workspace::name() const noexcept { return arena_->name(); }
std::int64_t Workspace::generation() const noexcept { return arena_->generation(); }
std::size_t Workspace::capacity() const noexcept { return arena_->capacity(); }
std::size_t Workspace::bytes_in_use() const noexcept { return arena_->bytes_in_use(); }

Workspace::Scope::Scope(detail::Arena& arena)
    : arena_(arena), generation_(detail::on_behalf_of("Workspace::open", [&] { return arena.open(); })) {}

Workspace::Scope::~Scope() {
  arena_.close(generation_);
  arena_.drop(1);
}

OutsideWorkspaces::OutsideWorkspaces() noexcept
    : home_(&thread_scopes), outer_(std::exchange(thread_scopes.hidden_up_to, thread_scopes.last_serial)) {
  thread_scopes.current = nullptr;
}

OutsideWorkspaces::~OutsideWorkspaces() {
  if (home_ != &thread_scopes) return;
  thread_scopes.hidden_up_to = std::min(thread_scopes.hidden_up_to, outer_);
  thread_scopes.refresh();
}

std::string_view NDArray::workspace_name() const noexcept {
  const detail::Arena* arena = defined() ? detail::arena_of(*storage_.get()) : nullptr;
  return arena != nullptr ? arena->name() : std::string_view();
}

bool NDArray::is_stale() const noexcept { return defined() && detail::is_stale(*storage_.get()); }

NDArray NDArray::copy_out_of_workspace() const {
  const OutsideWorkspaces outside;
  return detail::on_behalf_of("copy_out_of_workspace", [&] { return copy(); });
}

NDArray NDArray::copy_to_parent_scope() const {
  // Its end puts the innermost scope back.
  const OutsideWorkspaces outside;
  if (const detail::Arena* arena = defined() ? detail::arena_of(*storage_.get()) : nullptr) {
    thread_scopes.current = arena->parent();
  }
  return detail::on_behalf_of("copy_to_parent_scope", [&] { return copy(); });
}

detail::StorageRef detail::keep_alive(const NDArray& x) {
  if (arena_of(storage(x)) == nullptr || x.is_stale()) return Internals::storage(x);
  struct Pin final : Lender {
    static void* operator new(std::size_t bytes) { return pool_allocate(bytes); }
    static void operator delete(void* memory) noexcept { pool_free(memory); }
    StorageRef header, chunk;
  };
  auto pin = std::make_unique<Pin>();
  pin->header = Internals::storage(x);
  Storage* chunk = tenancy_of(storage(x)).chunk;
  chunk->references.fetch_add(1, std::memory_order_relaxed);
  pin->chunk = StorageRef(chunk);
  StorageRef holder(allocate_storage(0));
  holder->lender = pin.release();
  return holder;
}

}  // namespace ndtape
