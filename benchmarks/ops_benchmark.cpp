// Usage: ops_benchmark [OP...]
// Times every op in every dtype that it takes, on one thread, as a multiple of copying the bytes that it reads and
// writes. The slowest come first. Views move no elements and are left out. Ops that no recipe suits are listed at the
// end.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <sys/resource.h>

#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ndtape.hpp"

namespace {

using namespace ndtape;
using Arrays = std::vector<NDArray>;

constexpr std::int64_t side = 256;

/// Numbers that lie in the domain of most functions.
NDArray numbers(const Shape& shape, DType dtype) {
  const NDArray x = random::uniform(shape, {.low = 0.1, .high = 0.9});
  return (dtype == DType::boolean ? x > 0.5 : is_integer(dtype) ? x * 8 + 1 : x).astype(dtype);
}

/// Inputs that most ops take, to be tried in turn.
std::vector<Arrays> usual_inputs(DType dtype) {
  const auto matrix = [&] { return numbers({side, side}, dtype); };
  const NDArray rows = random::integers(0, side, {side}), cells = random::integers(0, side, {side, side});
  const NDArray state = zeros({2}, DType::uint64), image = numbers({4, 16, 32, 32}, dtype),
                channels = numbers({16}, dtype);
  return {{matrix()},
          {matrix(), matrix()},
          {matrix(), matrix(), matrix()},
          {matrix(), rows},
          {matrix(), cells},
          {matrix(), rows, matrix()},
          {matrix(), cells, matrix()},
          {matrix(), matrix(), rows},
          {matrix(), numbers({side}, dtype)},
          {numbers({side, side}, DType::boolean), matrix(), matrix()},
          {rows, matrix()},
          {},
          {state},
          {rows},
          {state, matrix()},
          {image},
          {image, numbers({16, 16, 3, 3}, dtype)},
          {image, channels, channels},
          {(numbers({256, 16, 16}, dtype) + eye(16) * 16).astype(dtype)},
          {numbers({side * side / 3, 3}, dtype), numbers({side * side / 3, 3}, dtype)}};
}

/// The attributes that have no default.
Attrs attributes_of(std::string_view op, DType dtype) {
  if (op == "astype") return {{"dtype", dtype == DType::float32 ? DType::float64 : DType::float32}};
  if (op == "full" || op == "full_like")
    return op == "full" ? Attrs{{"shape", Ints{side, side}}, {"value", 1}, {"dtype", dtype}} : Attrs{{"value", 1}};
  if (op == "arange")
    return {{"stop", is_integer(dtype) && item_size(dtype) < 4 ? 127 : side * side}, {"dtype", dtype}};
  if (op == "linspace") return {{"start", 0}, {"stop", 1}, {"count", side * side}, {"dtype", dtype}};
  if (op == "eye") return {{"rows", side}, {"dtype", dtype}};
  if (op == "random_integers") return {{"high", 100}, {"shape", Ints{side, side}}, {"dtype", dtype}};
  if (op == "random_uniform" || op == "random_normal" || op == "random_bernoulli")
    return {{"shape", Ints{side, side}}, {"dtype", dtype}};
  if (op.starts_with("segment_")) return {{"count", side}};
  static const std::map<std::string_view, Attrs> known{{"adaptive_avg_pool", {{"size", Ints{7, 7}}}},
                                                       {"adaptive_max_pool", {{"size", Ints{7, 7}}}},
                                                       {"avg_pool", {{"kernel", Ints{2, 2}}}},
                                                       {"clip", {{"min", 0}, {"max", 4}}},
                                                       {"clip_by_norm", {{"limit", 1}}},
                                                       {"length_mask", {{"steps", side}}},
                                                       {"random_permutation", {{"count", side * side}}},
                                                       {"tile", {{"repeats", Ints{2, 2}}}},
                                                       {"einsum", {{"subscripts", "ij,ij->i"}}},
                                                       {"group_norm", {{"groups", 4}}},
                                                       {"max_pool", {{"kernel", Ints{2, 2}}}},
                                                       {"one_hot", {{"classes", 10}}},
                                                       {"pad", {{"before", Ints{1, 1}}, {"after", Ints{1, 1}}}},
                                                       {"rank_rows", {{"count", side}}},
                                                       {"repeat", {{"count", 2}}},
                                                       {"resize", {{"scale", 2.0}}},
                                                       {"roll", {{"shift", 5}}},
                                                       {"topk", {{"k", 8}}}};
  const auto found = known.find(op);
  return found != known.end() ? found->second : Attrs();
}

struct Recipe {
  Arrays inputs;
  Attrs attrs;
};

/// The first call of each op within some layers and their gradients, for the ops that only serve those.
class InnerCalls final : detail::Interceptor {
 public:
  explicit InnerCalls(DType dtype) {
    const auto of = [&](const Shape& shape) { return numbers(shape, dtype); };
    const NDArray image = of({4, 16, 32, 32}), kernel = of({16, 16, 3, 3}), channels = of({16}),
                  rows = of({side, side});
    const NDArray steps = of({8, 32, 64}), squares = (of({256, 16, 16}) + eye(16) * 16).astype(dtype);
    const NDArray labels = random::integers(0, side, {side});
    const auto cell = [&](std::int64_t gates) { return RecurrentWeights{of({64 * gates, 64}), of({64 * gates, 64})}; };
    using X = const NDArray&;
    const std::pair<NDArray, std::function<NDArray(X)>> layers[] = {
        {kernel, [&](X w) { return conv2d(conv_transpose2d(image, w), w); }},
        {image, [](X x) { return max_pool2d(avg_pool2d(x, {.kernel = 2}), {.kernel = 2}); }},
        {image, [&](X x) { return group_norm(x, 4, channels, channels); }},
        {image,
         [](X x) {
           return find_op("resize").run({x}, {{"scale", 2.0}, {"mode", "linear"}})[0];
         }},
        {rows, [&](X x) { return loss::cross_entropy(layer_norm(x), labels); }},
        {rows, [](X x) { return tensordot(x, x, {1}, {0}) + norm2(x, 1) + abs(fft::fft(x)); }},
        {steps, [](X x) { return attention(x, x, x) + attention(x, x, x, {.dropout = 0.1}); }},
        {steps, [&](X x) { return rnn(x, cell(1)).output + gru(x, cell(3)).output + lstm(x, cell(4)).output; }},
        {squares, [](X x) { return linalg::det(x); }},
    };
    attach();
    for (const auto& [x, layer] : layers) {
      try {
        grad(grad(layer))(x);
      } catch (const Error&) {
        // The layer does not take this dtype.
        continue;
      }
    }
    detach();
  }

  std::map<std::string, Recipe, std::less<>> found;

 private:
  void ran(const detail::Call& call) override {
    found.try_emplace(call.op.name, Recipe{detail::ops::arrays_of(call.inputs), call.op.params->to_attrs(call.params)});
  }
};

double seconds_of(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> best(1e9);
  for (const Clock::time_point end = Clock::now() + std::chrono::milliseconds(2); Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    work();
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  return best.count();
}

/// The time over that of copying, on the first inputs that the op accepts.
std::optional<double> copies_for(const Op& op, const Attrs& attrs, const std::vector<Arrays>& candidates) {
  for (const Arrays& inputs : candidates) {
    Arrays arrays;
    try {
      arrays = op.run(inputs, attrs);
    } catch (const Error&) {
      continue;
    }
    if (!arrays.empty() && arrays[0].size() > 16 * side * side) continue;
    arrays.insert(arrays.end(), inputs.begin(), inputs.end());
    std::int64_t bytes = 0;
    for (const NDArray& x : arrays) bytes += x.size() * item_size(x.dtype());
    const NDArray from = ones({bytes / 2}, DType::uint8);
    return seconds_of([&] { op.run(inputs, attrs); }) / seconds_of([&] { from.copy(); });
  }
  return std::nullopt;
}

void report(const std::vector<std::string_view>& chosen) {
  set_num_threads(1);
  // Some ops read their inputs as sizes. With a limit they fail at once, and the next recipe is tried.
  constexpr rlim_t most_bytes = rlim_t{2} << 30;
  const rlimit limit{most_bytes, most_bytes};
  setrlimit(RLIMIT_DATA, &limit);
  std::vector<std::pair<double, std::string>> rows;
  std::map<std::string_view, bool> timed;
  for (int index = 0; index < detail::dtype_count; ++index) {
    const auto dtype = static_cast<DType>(index);
    const std::vector<Arrays> candidates = usual_inputs(dtype);
    const InnerCalls inner(dtype);
    for (const Op& op : list_ops()) {
      if (!chosen.empty() && std::ranges::count(chosen, op.name()) == 0) continue;
      if (definition_of(op).form == detail::OpDef::Form::view) continue;
      std::optional<double> copies = copies_for(op, attributes_of(op.name(), dtype), candidates);
      if (const auto call = inner.found.find(op.name()); !copies && call != inner.found.end())
        copies = copies_for(op, call->second.attrs, {call->second.inputs});
      timed[op.name()] |= copies.has_value();
      if (copies) rows.emplace_back(*copies, fmt::format("{} {}", op.name(), dtype));
    }
  }
  std::ranges::sort(rows, std::greater());
  for (const auto& [copies, name] : rows) fmt::print("{:10.1f}  {}\n", copies, name);
  std::erase_if(timed, [](const auto& entry) { return entry.second; });
  fmt::print("not timed:");
  for (const auto& [name, unused] : timed) fmt::print(" {}", name);
  fmt::print("\n");
}

}  // namespace

int main(int count, char** arguments) try {
  report({arguments + 1, arguments + count});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
