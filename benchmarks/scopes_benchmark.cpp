// What a workspace, a profiler and a guard add to a small op and to a large one.

#include <benchmark/benchmark.h>

#include "ndtape/ndtape.hpp"

namespace {

using namespace ndtape;

struct Plain {};

struct InWorkspace {
  Workspace workspace{"benchmark"};
  Workspace::Scope scope = workspace.open();
};

template <class Setting> void add_with(benchmark::State& state) {
  [[maybe_unused]] const Setting setting;
  const NDArray a = random::normal({state.range(0)}), b = random::normal({state.range(0)});
  for ([[maybe_unused]] const auto iteration : state) benchmark::DoNotOptimize(a + b);
}

BENCHMARK(add_with<Plain>)->Arg(16)->Arg(1 << 20);
BENCHMARK(add_with<InWorkspace>)->Arg(16)->Arg(1 << 20);
BENCHMARK(add_with<Profiler>)->Arg(16)->Arg(1 << 20);
BENCHMARK(add_with<FiniteGuard>)->Arg(16)->Arg(1 << 20);

}  // namespace

BENCHMARK_MAIN();
