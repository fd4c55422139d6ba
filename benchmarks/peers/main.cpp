// Times ndtape beside other libraries, and the machine's own limits. OMP_NUM_THREADS sets the number of threads.

#include <fstream>
#include <string>

#include <ndtape/core/threads.hpp>

#include "rows.hpp"

namespace {

/// A size from Linux's account of this process, in MB.
double memory(const std::string& field) {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kilobytes;
  }
  return kilobytes / 1024;
}

}  // namespace

// Allocators keep what earlier rows freed, so `peak_mb` only means something for a row that runs alone.
void peers::add_row(const std::string& row, const std::string& library, Work work) {
  const auto measured = [work = std::move(work)](benchmark::State& state) {
    static const double at_start = memory("VmRSS:");
    work(state);
    state.counters["peak_mb"] = memory("VmHWM:") - at_start;
  };
  benchmark::RegisterBenchmark((row + "/" + library).c_str(), measured)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  peers::add_limits();
  peers::add_ndtape(ndtape::num_threads());
  peers::add_eigen();
#ifdef WITH_LIBTORCH
  peers::add_libtorch(ndtape::num_threads());
#endif
#ifdef WITH_XTENSOR
  peers::add_xtensor();
#endif
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
