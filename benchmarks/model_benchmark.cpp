// Usage: model_benchmark MODEL.onnx NAME=FILE.npy...
// Prints a model's best time in ms, and the process's peak memory in MB. onnxruntime_benchmark.py takes the same.

#include <algorithm>
#include <chrono>

#include <ndtape/ndtape.hpp>
#include <sys/resource.h>

namespace nd = ndtape;

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: model_benchmark MODEL.onnx NAME=FILE.npy...");
  const nd::Runner runner(nd::import_onnx(argv[1]));
  nd::NamedArrays feeds;
  for (const std::string_view input : std::span(argv + 2, argv + argc))
    feeds.emplace(input.substr(0, input.find('=')), nd::load_npy(input.substr(input.find('=') + 1)));
  std::chrono::duration<double, std::milli> best(1e18);
  for (int run = 0; run < 10; ++run) {
    const auto start = std::chrono::steady_clock::now();
    runner.run_named(feeds);
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("{:.1f} ms, {} MB\n", best.count(), usage.ru_maxrss / 1024);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
