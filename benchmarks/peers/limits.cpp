// What one core of this machine can do at best. This file is compiled for the machine itself.

#include <cstring>
#include <vector>

#include "rows.hpp"

namespace {

#ifdef __AVX512F__
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Vector [[gnu::vector_size(lanes * sizeof(float))]] = float;

void multiply_adds(benchmark::State& state) {
  constexpr int chains = 12, rounds = 4096;
  float factor = 0.5F;
  benchmark::DoNotOptimize(factor);
  peers::time(state, [&] {
    Vector sums[chains], total{};
    for (int i = 0; i < chains; ++i) sums[i] = Vector{} + factor * static_cast<float>(i);
    for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * factor + 1;
    }
    for (const Vector& sum : sums) total += sum;
    benchmark::ClobberMemory();
    return total[0];
  });
  state.counters["per_second"] = {2.0 * lanes * chains * rounds, benchmark::Counter::kIsIterationInvariantRate};
}

/// Counts the bytes read and those written.
void copies(benchmark::State& state) {
  std::vector<char> from(std::size_t{64} << 20, 1), to(from.size());
  peers::time(state, [&] { return std::memcpy(to.data(), from.data(), from.size()); });
  state.counters["per_second"] = {2.0 * static_cast<double>(from.size()),
                                  benchmark::Counter::kIsIterationInvariantRate};
}

}  // namespace

void peers::add_limits() {
  add_row("flops", "machine", multiply_adds);
  add_row("bytes", "machine", copies);
}
