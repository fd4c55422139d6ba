#include "runtime/copy.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/runs.hpp"
#include "runtime/visit_dtype.hpp"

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

template <class To> void convert_booleans(Run run) {
  using Stored = std::conditional_t<std::is_same_v<To, bool>, std::uint8_t, To>;
  if (std::is_same_v<To, bool> && run.strides[0] == 1 && run.strides[1] == 1) {
    std::transform(run.data[1], run.data[1] + run.count, run.data[0], [](char byte) { return byte != 0; });
    return;
  }
  for (std::int64_t i = 0; i < run.count; ++i)
    run.at<Stored>(0, i) = convert<To>(run.at<const std::uint8_t>(1, i) != 0);
}

}  // namespace

void convert_elements(const RawArray& to, const RawArray& from) {
  void (*convert_one)(Run) = nullptr;
  visit_dtype(to.dtype, [&]<class To>(To) {
    if (from.dtype == DType::boolean) {
      convert_one = convert_booleans<To>;
    } else {
      visit_dtype(number_types + half_types, from.dtype,
                  [&]<class From>(From) { convert_one = convert_run<To, From>; });
    }
  });
  for_each_run({&to, &from}, convert_one);
}

}  // namespace ndtape::detail
