#pragma once

#include <string>
#include <vector>

#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op.hpp"

namespace ndtape::detail {

/// What an array without data stands for. As an interceptor it answers every op on that array, as if it lay at the
/// bottom of the thread's stack.
class Symbol : public Lender, public Interceptor {
 public:
  /// The array's shape, with its free sizes marked.
  virtual const Shape& shape() const noexcept = 0;
  virtual std::string name() const = 0;
  /// Stands for the state of a fresh draw at each run.
  virtual NDArray random_state() const = 0;
  /// `result`, as a value that also needs `value` to be written to this variable.
  virtual NDArray assigned_before(const NDArray& value, const NDArray& result) const = 0;
};

/// Null for an array that has data, or is undefined.
inline Symbol* symbol_of(const NDArray& x) noexcept {
  return x.defined() && storage(x).kind == Storage::Kind::symbolic ? static_cast<Symbol*>(storage(x).lender) : nullptr;
}

/// An array that has a shape, which may be partly unknown, and no elements.
NDArray without_data(const ArraySpec& spec);

/// The shapes and dtypes of an op's outputs. Only the operands' shapes and dtypes are read.
std::vector<ArraySpec> infer(const OpDef& op, Operands operands, const void* params);

}  // namespace ndtape::detail
