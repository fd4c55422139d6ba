#pragma once

#include <string_view>
#include <utility>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/autodiff/tape.hpp"

namespace ndtape::detail {

/// Private copies of a function's arguments, of which a tape watches those that can have a gradient.
class Arguments {
 public:
  Arguments(std::string_view caller, const Arrays& given, Tape& tape) {
    for (const NDArray& x : given) {
      if (!x.defined() || storage(x).kind != Storage::Kind::plain)
        require_data(caller, x, fmt::format("argument {}", all_.size()));
      all_.push_back(x.copy());
      if (is_inexact(x.dtype())) watched_.push_back(all_.back());
    }
    tape.watch(watched_);
  }

  const Arrays& all() const noexcept { return all_; }
  const Arrays& watched() const noexcept { return watched_; }

  /// The watched arguments' entries of a list that has one for each argument.
  Arrays narrowed(const Arrays& for_all) const {
    Arrays result;
    for (std::size_t i = 0; i < all_.size(); ++i) {
      if (is_inexact(all_[i].dtype())) result.push_back(for_all[i]);
    }
    return result;
  }

  /// The reverse, with undefined arrays for the other arguments.
  Arrays widened(Arrays for_watched) const {
    Arrays result;
    auto next = for_watched.begin();
    for (const NDArray& x : all_) result.push_back(is_inexact(x.dtype()) ? std::move(*next++) : NDArray());
    return result;
  }

 private:
  Arrays all_;
  Arrays watched_;
};

}  // namespace ndtape::detail
