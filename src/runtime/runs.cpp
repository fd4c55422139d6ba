#include "runtime/runs.hpp"

#include "ndtape/dispatch/op_def.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail {
namespace {

using RunArrays = std::array<const RawArray*, Run::max_arrays>;

/// Places past the last array repeat the output.
void cover(const RunArrays& arrays, FunctionRef<void(Run)> f) {
  constexpr std::int64_t grain = 1 << 15;
  const StridedLoop<Run::max_arrays> loop(arrays[0]->shape, arrays);
  const auto part = [&](std::int64_t begin, std::int64_t end) {
    loop.for_each_run(begin, end, [&](const auto& offsets, std::int64_t count) {
      Run run{{}, loop.axis(0).strides, count};
      for (int i = 0; i < Run::max_arrays; ++i) run.data[i] = arrays[i]->bytes() + offsets[i];
      f(run);
    });
  };
  if (current_backend == Backend::reference) return part(0, loop.size());
  parallel_for(loop.size(), grain, part);
}

}  // namespace

void for_each_run(std::initializer_list<const RawArray*> arrays, FunctionRef<void(Run)> f) {
  RunArrays padded;
  padded.fill(*arrays.begin());
  std::copy(arrays.begin(), arrays.end(), padded.begin());
  cover(padded, f);
}

void for_each_run(const KernelCall& call, FunctionRef<void(Run)> f) {
  RunArrays arrays;
  arrays.fill(&call.output());
  for (int i = 0; i < call.num_inputs(); ++i) arrays.at(i + 1) = &call.input(i);
  cover(arrays, f);
}

}  // namespace ndtape::detail
