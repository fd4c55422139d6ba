#pragma once

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/autodiff/tape.hpp"

namespace ndtape::detail {

/// Private copies of a function's arguments, of which a tape watches those that can have a gradient.
class Arguments {
 public:
  Arguments(std::string_view caller, const Arrays& given, Tape& tape);

  const Arrays& all() const noexcept { return all_; }
  const Arrays& watched() const noexcept { return watched_; }

  /// The watched arguments' entries of a list that has one for each argument.
  Arrays narrowed(const Arrays& for_all) const;
  /// The reverse, with undefined arrays for the other arguments.
  Arrays widened(Arrays for_watched) const;

 private:
  Arrays all_;
  Arrays watched_;
};

/// `f(x)`, every array of which is defined. An Error that names no op gets the caller's name.
Arrays call(std::string_view caller, ArraysFunction f, const Arrays& x);
/// The same for a function that must return one array.
NDArray call_for_one(std::string_view caller, ArraysFunction f, const Arrays& x);

}  // namespace ndtape::detail
