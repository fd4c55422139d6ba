#pragma once

// Each library adds the rows that it can run, named row/library. All arrays are float32 unless the row says otherwise.

#include <functional>
#include <string>

#include <benchmark/benchmark.h>

namespace peers {

using Work = std::function<void(benchmark::State&)>;
void add_row(const std::string& row, const std::string& library, Work work);

/// Times `f()`, after one call that is not timed.
template <class F> void time(benchmark::State& state, F&& f) {
  f();
  for ([[maybe_unused]] const auto iteration : state) {
    auto result = f();
    benchmark::DoNotOptimize(result);
  }
}

void add_limits();
void add_ndtape(int threads);
void add_libtorch(int threads);
void add_eigen();
void add_xtensor();

}  // namespace peers
