// Checks a function that reads through views and writes in place, on an input that is itself a view.

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;

nd::NDArray smooth_and_mirror(const nd::NDArray& x) {
  const nd::NDArray y = nd::tanh(x);
  y(nd::range(1, nd::none)) += y(nd::range(0, -1));  // each row gains the old value of the row above
  nd::diagonal(y) *= x(0);
  y(y < 0) = 0;
  return y * nd::flip(nd::transpose(y), 1);
}

int main() {
  const nd::NDArray every_other_column = nd::random::normal({4, 8})(nd::all(), nd::range(0, 8, 2));
  const nd::GradCheck report = nd::check_gradients(smooth_and_mirror, {every_other_column});
  fmt::print("{}\n", report);
  return report.ok() ? 0 : 1;
}
