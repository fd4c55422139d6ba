#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ndtape {
namespace detail {
class Arena;
}

struct WorkspaceOptions {
  /// Reserved at once. A workspace grows as its scopes need, so this only saves the first ones the trouble.
  std::size_t initial_bytes = 0;
  /// The most that one scope may take. An array that does not fit is refused.
  std::optional<std::size_t> limit_bytes = std::nullopt;
};

/// A named arena. The arrays that a thread makes while a scope is open live in it, and are stale, and refused, once
/// that scope has closed. The next scope uses the same memory again.
class Workspace {
 public:
  /// Until it is destroyed, its thread's new arrays live in the workspace, or in one that is opened within it.
  class [[nodiscard]] Scope {
   public:
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    friend Workspace;
    explicit Scope(detail::Arena& arena);

    detail::Arena& arena_;
    std::int64_t generation_;
  };

  explicit Workspace(std::string_view name, const WorkspaceOptions& options = {});
  /// Frees the memory, and closes a scope that is still open.
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// Starts the next generation on the calling thread. Refuses while a scope is open, on any thread.
  Scope open() { return Scope(*arena_); }

  std::string_view name() const noexcept;
  /// How many scopes have been opened: 1 in the first.
  std::int64_t generation() const noexcept;
  /// The bytes that it has reserved.
  std::size_t capacity() const noexcept;
  /// The bytes that the open scope's arrays hold, each rounded up to its size class; 0 between scopes.
  std::size_t bytes_in_use() const noexcept;

 private:
  detail::Arena* arena_;
};

/// While one lives, its thread's new arrays live in none of the workspaces that were open when it was made.
class OutsideWorkspaces {
 public:
  OutsideWorkspaces() noexcept;
  ~OutsideWorkspaces();
  OutsideWorkspaces(const OutsideWorkspaces&) = delete;
  OutsideWorkspaces& operator=(const OutsideWorkspaces&) = delete;

 private:
  const void* home_;
  std::uint64_t outer_;
};

}  // namespace ndtape
