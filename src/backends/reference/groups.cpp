#include "backends/reference/groups.hpp"

#include "backends/dense.hpp"

namespace ndtape::detail::reference {

void Group::for_each_run(FunctionRef<void(const StridedLoop<2>::Bytes&, std::int64_t)> f) const {
  loop.for_each_run(0, loop.size(), f);
}

void for_each_group(const RawArray& input, const RawArray& output, const Axes& axes,
                    FunctionRef<void(const Group&)> f) {
  const ReductionLoops loops(input, output, axes, Visit::in_order);
  share_work(loops.kept.size(), 4 * loops.reduced.size(), [&](std::int64_t begin, std::int64_t end) {
    loops.kept.for_each(begin, end, [&](const auto& at) {
      // An empty input may have no memory to point into.
      f({loops.reduced, input.size == 0 ? nullptr : input.bytes() + at[0], output.bytes() + at[1]});
    });
  });
}

}  // namespace ndtape::detail::reference
