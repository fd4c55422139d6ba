#include <ndtape/ndtape.hpp>

namespace nd = ndtape;

int main() {
  // Large enough to need the threads, the BLAS and the libzip that the package has to bring along.
  const nd::NDArray x = nd::ones({256, 256}, nd::DType::float64);
  const nd::NDArray product = nd::matmul(x, x);
  nd::save_npz("product.npz", {{"product", product}});
  // The library and this program both hold the inline code of graphs, perhaps from different compilers.
  nd::Recorder recorder;
  recorder.input("x", x);
  recorder.output("y", x + 1);
  if (!recorder.finish().contains("y")) return 1;
  return nd::sum(nd::load_npz("product.npz").at("product")).item<double>() == 256.0 * 256 * 256 ? 0 : 1;
}
