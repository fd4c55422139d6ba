// Tokens a second from a decoder of GPT-2's size, with random weights and a cache of keys and values, by dtype.

#include <algorithm>
#include <chrono>

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;

namespace {

constexpr std::int64_t layers = 12, width = 768, heads = 12, vocabulary = 50257, context = 128;

nd::NDArray weight(const nd::Shape& shape, nd::DType dtype) { return (nd::random::normal(shape) * 0.02).astype(dtype); }

class Block {
 public:
  explicit Block(nd::DType dtype)
      : mix_in_(weight({3 * width, width}, dtype)),
        mix_out_(weight({width, width}, dtype)),
        widen_(weight({4 * width, width}, dtype)),
        narrow_(weight({width, 4 * width}, dtype)),
        cache_(nd::zeros({2, context, width}, dtype)) {}

  nd::NDArray operator()(const nd::NDArray& x, const nd::NDArray& position) const {
    const nd::NDArray projected = nd::reshape(nd::linear(nd::standardize(x), mix_in_), {3, 1, width});
    cache_(0, position) = projected(1);
    cache_(1, position) = projected(2);
    const nd::NDArray seen = nd::attention(projected(0), cache_(0), cache_(1),
                                           {.causal = true, .heads = heads, .query_offset = position(0)});
    const nd::NDArray mixed = x + nd::linear(seen, mix_out_);
    return mixed + nd::linear(nd::gelu(nd::linear(nd::standardize(mixed), widen_)), narrow_);
  }

 private:
  nd::NDArray mix_in_, mix_out_, widen_, narrow_, cache_;
};

/// By the fastest step.
template <class Step> double tokens_a_second(const Step& step) {
  std::chrono::duration<double> best(1e9);
  nd::NDArray token = nd::array({std::int64_t{0}});
  for (std::int64_t position = 0; position < 32; ++position) {
    const auto start = std::chrono::steady_clock::now();
    token = step(token, nd::array({position}));
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return 1 / best.count();
}

}  // namespace

int main() try {
  for (const nd::DType dtype : {nd::DType::float32, nd::DType::bfloat16, nd::DType::float16}) {
    const nd::NDArray words = weight({vocabulary, width}, dtype), places = weight({context, width}, dtype);
    std::vector<Block> blocks;
    while (std::ssize(blocks) < layers) blocks.emplace_back(dtype);
    const auto step = [&](const nd::NDArray& token, const nd::NDArray& position) {
      nd::NDArray x = nd::take(words, token, 0) + nd::take(places, position, 0);
      for (const Block& block : blocks) x = block(x, position);
      return nd::argmax(nd::linear(nd::standardize(x), words), -1);
    };
    const double eager = tokens_a_second(step), compiled = tokens_a_second(nd::compile(step));
    fmt::print("{}: {:.0f} tokens a second, and {:.0f} compiled\n", dtype, eager, compiled);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
