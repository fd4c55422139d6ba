#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

/// While one lives, the thread's ops, element reads and tapes use other storages in place of some. This is how the
/// checker varies and widens arrays that a function captures without touching them, and how a layer enters a graph.
class Substitution {
 public:
  Substitution() noexcept;
  ~Substitution();
  Substitution(const Substitution&) = delete;
  Substitution& operator=(const Substitution&) = delete;

  /// `stand_in` has as many elements as the whole storage of `original`, contiguous and of any dtype.
  void add(const NDArray& original, NDArray stand_in);

  /// A graph's variable stands for just the array `original`, and other views of that storage are refused.
  void add_variable(const NDArray& original, NDArray variable);

  /// The same view of the stand-in, or `x` itself where it has none.
  NDArray operator()(const NDArray& x) const;

 private:
  const Substitution* outer_;
  std::unordered_map<const Storage*, NDArray> stand_ins_;
  std::unordered_map<const Storage*, std::pair<Layout, NDArray>> variables_;
};

/// The thread's innermost substitution, or null.
extern constinit thread_local const Substitution* substitution;

inline NDArray substituted(const NDArray& x) { return substitution != nullptr ? (*substitution)(x) : x; }

/// Operands with their arrays substituted.
class SubstitutedOperands {
 public:
  explicit SubstitutedOperands(std::span<const Operand> given);
  operator std::span<const Operand>() const noexcept { return operands_; }

 private:
  std::vector<NDArray> arrays_;
  std::vector<Operand> operands_;
};

/// All the elements of `x`'s storage, as one axis.
NDArray whole_storage(const NDArray& x);

}  // namespace ndtape::detail
