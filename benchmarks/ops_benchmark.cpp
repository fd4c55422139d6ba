// Usage: ops_benchmark [OP...]
// Times every op in every dtype that it takes, on one thread, as a multiple of copying the bytes that it reads and
// writes. The slowest come first. Ops that none of the recipes below suits are listed at the end.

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
  if (op.starts_with("segment_")) return {{"count", side}};
  static const std::map<std::string_view, Attrs> known{{"adaptive_avg_pool", {{"size", Ints{7, 7}}}},
                                                       {"adaptive_max_pool", {{"size", Ints{7, 7}}}},
                                                       {"avg_pool", {{"kernel", Ints{2, 2}}}},
                                                       {"clip", {{"min", 0}, {"max", 4}}},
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
std::optional<double> copies_for(const Op& op, DType dtype, const std::vector<Arrays>& candidates) {
  const Attrs attrs = attributes_of(op.name(), dtype);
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
    for (const Op& op : list_ops()) {
      if (!chosen.empty() && std::ranges::count(chosen, op.name()) == 0) continue;
      const std::optional<double> copies = copies_for(op, dtype, candidates);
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
