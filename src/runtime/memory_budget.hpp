#pragma once

#include <cstddef>

namespace ndtape::detail {

/// How much fresh memory for arrays some optional work may take.
struct MemoryBudget {
  /// No Error, so that it reaches whoever set the budget.
  struct Exceeded {};

  /// While one lives, its thread's arrays are charged to the budget.
  class Scope {
   public:
    explicit Scope(MemoryBudget& budget) noexcept;
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    MemoryBudget* outer_;
  };

  std::size_t most_at_once, left;
};

}  // namespace ndtape::detail
