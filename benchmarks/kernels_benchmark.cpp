// Times the main kernels on the cpu and the reference backend. Rows are named op/shape/dtype/backend, so
// --benchmark_filter=float32/cpu picks a quarter of them. OMP_NUM_THREADS sets the number of threads.

#include <string>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

#include "ndtape/dispatch/kernel.hpp"
#include "ndtape/ops/ops.hpp"

namespace {

using namespace ndtape;

struct Workload {
  std::string name;
  /// The shapes of `a` and `b` to time it on.
  std::vector<std::pair<Shape, Shape>> shapes;
  NDArray (*run)(const NDArray& a, const NDArray& b);
};

std::vector<Workload> workloads() {
  using In = const NDArray&;
  const Shape tiny{16}, square{2048, 2048}, odd{1501, 1501}, narrow{1'000'000, 3}, logits{128, 10};
  const std::vector<std::pair<Shape, Shape>> large{{square, {}}, {odd, {}}}, any{{square, {}}, {odd, {}}, {narrow, {}}};
  return {
      {"add", {{tiny, tiny}, {square, square}, {square, {2048}}, {narrow, {3}}}, [](In a, In b) { return a + b; }},
      {"add_transposed", {{square, square}, {odd, odd}}, [](In a, In b) { return a + transpose(b); }},
      {"copy_transposed", any, [](In a, In) { return transpose(a).copy(); }},
      {"where_less", {{odd, odd}}, [](In a, In b) { return where(a < b, a, b); }},
      {"astype_int32", large, [](In a, In) { return a.astype(DType::int32); }},
      {"exp", large, [](In a, In) { return exp(a); }},
      {"tanh", large, [](In a, In) { return tanh(a); }},
      {"sum", {{tiny, {}}, {square, {}}}, [](In a, In) { return sum(a); }},
      {"sum_axis0", any, [](In a, In) { return sum(a, 0); }},
      {"sum_axis1", any, [](In a, In) { return sum(a, 1); }},
      {"sum_but_channels",
       {{{64, 32, 28, 28}, {}}},
       [](In a, In) {
         return sum(a, {0, 2, 3});
       }},
      {"var_axis0", any, [](In a, In) { return var(a, 0); }},
      {"var_axis1", any, [](In a, In) { return var(a, 1); }},
      {"argmax_axis0", any, [](In a, In) { return argmax(a, 0); }},
      {"argmax_axis1", any, [](In a, In) { return argmax(a, 1); }},
      {"softmax", {{logits, {}}, {square, {}}, {odd, {}}}, [](In a, In) { return softmax(a); }},
      {"matmul",
       {{{4, 4}, {4, 4}}, {{256, 256}, {256, 256}}, {{4096, 8, 8}, {4096, 8, 8}}, {{64, 16, 100}, {100, 100}}},
       [](In a, In b) { return matmul(a, b); }},
  };
}

void measure(benchmark::State& state, const Workload& workload, const std::pair<Shape, Shape>& shapes, DType dtype,
             Backend backend) {
  const NDArray a = random::uniform(shapes.first, dtype), b = random::uniform(shapes.second, dtype);
  const BackendScope scope(backend);
  for ([[maybe_unused]] const auto iteration : state) {
    NDArray result = workload.run(a, b);
    benchmark::DoNotOptimize(result);
  }
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  for (const Workload& workload : workloads()) {
    for (const auto& shapes : workload.shapes) {
      const std::string sizes = to_string(shapes.first) + (shapes.second.empty() ? "" : to_string(shapes.second));
      for (const DType dtype : {DType::float32, DType::float64}) {
        for (const Backend backend : {Backend::cpu, Backend::reference}) {
          const std::string name =
              fmt::format("{}/{}/{}/{}", workload.name, sizes, dtype, backend == Backend::cpu ? "cpu" : "reference");
          benchmark::RegisterBenchmark(name.c_str(), measure, workload, shapes, dtype, backend)
              ->UseRealTime()
              ->Unit(benchmark::kMicrosecond);
        }
      }
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
