#include <malloc.h>
#include <torch/torch.h>

#include "tensor_rows.hpp"

namespace {

struct Libtorch {
  using Array = torch::Tensor;
  using In = const Array&;
  static constexpr const char* name = "libtorch";

  static Array normal(torch::IntArrayRef shape) { return torch::randn(shape); }
  static Array parameter(torch::IntArrayRef shape) { return (normal(shape) * 0.05).requires_grad_(); }
  static Array conv(In x, In weight, int stride, int groups) {
    return torch::conv2d(x, weight, {}, stride, weight.size(2) / 2, 1, groups);
  }
  static Array halved(In x) { return torch::max_pool2d(x, 2); }
  static Array norm(In x, In weight, In bias) { return torch::layer_norm(x, weight.sizes(), weight, bias); }
  static Array attend(In query, In key, In value) { return torch::scaled_dot_product_attention(query, key, value); }
  /// Its C++ interface has no compiler.
  template <class F> static F compiled(F f) { return f; }

  template <class F> static auto gradients(const std::vector<Array>& parameters, F loss) {
    return torch::autograd::grad({loss()}, parameters);
  }
  template <class F> static auto stepper(const std::vector<Array>& parameters, F loss) {
    return [loss, adam = std::make_shared<torch::optim::Adam>(parameters, 1e-5)](In x) {
      adam->zero_grad();
      Array value = loss(x);
      value.backward();
      adam->step();
      return value;
    };
  }
};

}  // namespace

void peers::add_libtorch(int threads) {
  // The peers run at their best when glibc keeps their large buffers.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  torch::set_num_threads(threads);
  TensorRows<Libtorch>::add();
}
