#include "kernels/copy.hpp"

#include <cstring>

#include "core/visit_dtype.hpp"
#include "kernels/runs.hpp"

namespace ndtape::detail {
namespace {

template <class To, class From> void convert_run(Run run) {
  if constexpr (std::is_same_v<To, From>) {
    if (run.strides[0] == sizeof(To) && run.strides[1] == sizeof(To)) {
      std::memmove(run.data[0], run.data[1], static_cast<std::size_t>(run.count) * sizeof(To));
      return;
    }
    if (run.strides[0] == sizeof(To) && run.strides[1] == 0) {
      std::fill_n(&run.at<To>(0, 0), run.count, To(run.at<const To>(1, 0)));
      return;
    }
  }
  for (std::int64_t i = 0; i < run.count; ++i) run.at<To>(0, i) = convert<To>(run.at<const From>(1, i));
}

}  // namespace

void convert_elements(const RawArray& to, const RawArray& from) {
  void (*convert_one)(Run) = nullptr;
  visit_dtype(to.dtype, [&]<class To>(To) {
    visit_dtype(from.dtype, [&]<class From>(From) { convert_one = convert_run<To, From>; });
  });
  for_each_run({&to, &from}, convert_one);
}

}  // namespace ndtape::detail
