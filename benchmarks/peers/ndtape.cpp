#include <ndtape/ndtape.hpp>

#include "tensor_rows.hpp"

namespace {

namespace nd = ndtape;

struct Ndtape {
  using Array = nd::NDArray;
  using In = const Array&;
  static constexpr const char* name = "ndtape";

  static Array normal(const nd::Shape& shape) { return nd::random::normal(shape); }
  static Array parameter(const nd::Shape& shape) { return normal(shape) * 0.05; }
  static Array conv(In x, In weight, int stride, int groups) {
    return nd::conv2d(x, weight, {}, {.stride = stride, .padding = weight.shape()[2] / 2, .groups = groups});
  }
  static Array halved(In x) { return nd::max_pool2d(x, {.kernel = 2}); }
  static Array norm(In x, In weight, In bias) { return nd::layer_norm(x, weight, bias); }
  static Array attend(In query, In key, In value) { return nd::attention(query, key, value); }
  template <class F> static auto compiled(F f) { return nd::compile(std::move(f)); }

  template <class F> static auto gradients(const std::vector<Array>& parameters, F loss) {
    nd::Tape tape;
    tape.watch(parameters);
    return tape.gradient(loss(), parameters);
  }
  template <class F> static auto stepper(const std::vector<Array>& parameters, F loss) {
    return [loss, adam = std::make_shared<nd::optim::Adam>(parameters, nd::optim::AdamOptions{1e-5})](In x) {
      return adam->minimize([&] { return loss(x); });
    };
  }
};

}  // namespace

void peers::add_ndtape(int threads) {
  nd::set_num_threads(threads);
  TensorRows<Ndtape>::add();
}
