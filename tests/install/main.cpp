#include <ndtape/ndtape.hpp>

namespace nd = ndtape;

int main() {
  // Large enough to need the threads and the BLAS that the package has to bring along.
  const nd::NDArray x = nd::ones({256, 256}, nd::DType::float64);
  const nd::NDArray product = nd::matmul(x, x);
  fmt::print("{}\n", product);
  return nd::sum(product).item<double>() == 256.0 * 256 * 256 ? 0 : 1;
}
