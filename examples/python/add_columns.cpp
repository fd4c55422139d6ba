// Embeds Python, and runs a line of it on named arrays.

#include <ndtape/interop/pybind11.hpp>
#include <ndtape/minimal.hpp>
#include <pybind11/embed.h>

namespace nd = ndtape;

int main() try {
  const pybind11::scoped_interpreter python;
  const nd::NDArray table = nd::array({{1.0, 10.0}, {2.0, 20.0}, {3.0, 30.0}});
  const nd::NamedArrays columns{{"col1", table(nd::all(), 0)}, {"col2", table(nd::all(), 1)}};

  const nd::NDArray col3 = nd::run_python("col3 = col1 + col2", columns, {"col3"}).at("col3");
  fmt::print("col3 = {}\n", col3);

  try {
    nd::run_python("col3 = col1 + col4", columns, {"col3"});
  } catch (const nd::Error& error) {
    fmt::print("A mistake gives: {}\n", error.what());
    return nd::array_equal(col3, nd::sum(table, 1)) ? 0 : 1;
  }
  return 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
