#include "autodiff/arguments.hpp"

namespace ndtape::detail {

Arguments::Arguments(std::string_view caller, const Arrays& given, Tape& tape) {
  for (const NDArray& x : given) {
    if (!x.defined() || storage(x).kind != Storage::Kind::plain)
      require_data(caller, x, fmt::format("argument {}", all_.size()));
    all_.push_back(x.copy());
    if (is_inexact(x.dtype())) watched_.push_back(all_.back());
  }
  tape.watch(watched_);
}

Arrays Arguments::narrowed(const Arrays& for_all) const {
  Arrays result;
  for (std::size_t i = 0; i < all_.size(); ++i) {
    if (is_inexact(all_[i].dtype())) result.push_back(for_all[i]);
  }
  return result;
}

Arrays Arguments::widened(Arrays for_watched) const {
  Arrays result;
  auto next = for_watched.begin();
  for (const NDArray& x : all_) result.push_back(is_inexact(x.dtype()) ? std::move(*next++) : NDArray());
  return result;
}

Arrays call(std::string_view caller, ArraysFunction f, const Arrays& x) {
  try {
    Arrays y = f(x);
    for (const NDArray& output : y) {
      if (!output.defined()) refuse("the function returned an undefined array");
    }
    return y;
  } catch (const Error& error) {
    if (error.op() != unnamed) throw;
    throw Error(caller, error.cause());
  }
}

NDArray call_for_one(std::string_view caller, ArraysFunction f, const Arrays& x) {
  Arrays y = call(caller, f, x);
  if (y.size() != 1) fail(caller, "the function returned {} arrays, not one", y.size());
  return std::move(y[0]);
}

}  // namespace ndtape::detail
