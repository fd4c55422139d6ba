#include "kernels/backends.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <set>

#include "ndtape/core/threads.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ops/ops.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

Family family_of(const Op& op) {
  static const std::set<std::string_view> reductions{
      "sum",   "mean",        "max",       "min",     "argmax",      "argmin", "var", "stddev",
      "norm2", "mean_square", "logsumexp", "softmax", "log_softmax", "prod",   "any", "all"};
  static const std::set<std::string_view> rearranging{"take",     "put",       "put_extreme",
                                                      "argwhere", "rank_rows", "searchsorted"};
  static const std::set<std::string_view> numerical{"cumsum",
                                                    "dft",
                                                    "real_dft",
                                                    "solve",
                                                    "det",
                                                    "cholesky",
                                                    "eigh",
                                                    "random_normal",
                                                    "random_uniform",
                                                    "random_bernoulli",
                                                    "byte_matmul",
                                                    "packed_linear",
                                                    "quantized_conv",
                                                    "quantized_matmul",
                                                    "requantized_conv"};
  if (rearranging.contains(op.name())) return Family::rearranging;
  if (numerical.contains(op.name())) return Family::numerical;
  if (definition_of(op).elementwise) return Family::elementwise;
  if (std::ranges::any_of(std::array{"convolve", "window_max", "normalize_", "mix_cells", "attend", "softmax_loss",
                                     "adam_step", "squares_step"},
                          [&](const char* stem) { return op.name().starts_with(stem); })) {
    return Family::fused;
  }
  if (reductions.contains(op.name())) return Family::reduction;
  return op.name() == "matmul" ? Family::product : Family::unknown;
}

/// A view of this shape whose elements are `step` apart along the last axis, and have `margin` others on each side.
NDArray spaced(const Shape& shape, DType dtype, std::int64_t step, std::int64_t margin) {
  Shape room = shape;
  room[-1] = shape[-1] * step + 2 * margin;
  return zeros(room, dtype)(ellipsis, range(margin, room[-1] - margin, step));
}

template <class T>
testing::AssertionResult numbers_agree(const T* actual, const T* expected, std::int64_t count,
                                       const Tolerance& within) {
  const double relative = within.epsilons * detail::epsilon(dtype_of<T>);
  const double least = relative * within.floor + within.epsilons * std::numeric_limits<T>::denorm_min();
  for (std::int64_t i = 0; i < count; ++i) {
    const double a = actual[i], e = expected[i];
    if (a == e ? !within.signed_zeros || std::signbit(a) == std::signbit(e)
               : std::isfinite(e) && std::fabs(a - e) <= relative * std::fabs(e) + least) {
      continue;
    }
    if (std::isnan(a) && std::isnan(e)) continue;
    return testing::AssertionFailure() << fmt::format("number {} is {}, not {}", i, actual[i], expected[i]);
  }
  return testing::AssertionSuccess();
}

}  // namespace

std::string TunedKernel::name() const { return fmt::format("{} of {}", op.name(), dtype); }

std::vector<TunedKernel> tuned_kernels(Family family) {
  std::vector<TunedKernel> kernels;
  for (const Op& op : list_ops()) {
    for (int index = 0; index < detail::dtype_count && family_of(op) == family; ++index) {
      const auto dtype = static_cast<DType>(index);
      const detail::OpDef& definition = definition_of(op);
      if (definition.kernel(Backend::cpu, dtype) != definition.kernel(Backend::reference, dtype)) {
        kernels.push_back({op, dtype});
      }
    }
  }
  return kernels;
}

NDArray on_reference(const std::function<NDArray()>& work) {
  const BackendScope scope(Backend::reference);
  return work();
}

void with_threads(int count, const std::function<void()>& work) {
  struct Restore {
    ~Restore() { set_num_threads(before); }
    int before = num_threads();
  } const restore;
  SCOPED_TRACE(fmt::format("{} threads", count));
  set_num_threads(count);
  work();
}

void expect_as_on_reference(const std::function<std::vector<NDArray>()>& work, double epsilons) {
  std::vector<NDArray> expected;
  on_reference([&] { return (expected = work())[0]; });
  const auto compare = [&] {
    const std::vector<NDArray> found = work();
    for (std::size_t i = 0; i < found.size(); ++i) {
      const double largest = epsilons == 0 || expected[i].size() == 0 ? 0 : normmax(expected[i]).item<double>();
      EXPECT_TRUE(agree(found[i], expected[i], {epsilons, largest, epsilons == 0}))
          << "result " << i << " of " << found[i].shape();
    }
  };
  for_each_simd_target([&] { with_threads(1, compare); });
  with_threads(3, compare);
}

NDArray noise(const Shape& shape, DType dtype, int seed) {
  return on_reference([&] {
    random::Generator generator(seed);
    const auto draw = [&] { return generator.uniform(shape, DType::float64) * 8 - 4; };
    if (dtype == DType::boolean) return draw() > 0;
    const NDArray first = draw();
    if (is_integer(dtype)) return first.astype(DType::int64).astype(dtype);
    return (is_complex(dtype) ? first + draw() * std::complex<double>(0, 1) : first).astype(dtype);
  });
}

std::vector<NamedLayout> layouts_of(const NDArray& x) {
  const BackendScope scope(Backend::reference);
  std::vector<NamedLayout> layouts{{"contiguous", empty_like(x).contiguous()}};
  if (x.rank() > 0) {
    layouts.push_back({"reversed", flip(empty(x.shape(), x.dtype()))});
    layouts.push_back({"offset", spaced(x.shape(), x.dtype(), 1, 1)});
    layouts.push_back({"strided", spaced(x.shape(), x.dtype(), 3, 0)});
  }
  if (x.rank() > 1) layouts.push_back({"transposed", empty(x.shape(), x.dtype(), Order::f)});
  if (x.rank() > 2) layouts.push_back({"swapped", swapaxes(empty(swapaxes(x, -1, -2).shape(), x.dtype()), -1, -2)});
  for (const NamedLayout& layout : layouts) layout.array.assign(x);
  return layouts;
}

testing::AssertionResult agree(const NDArray& actual, const NDArray& expected, const Tolerance& tolerance) {
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
    return testing::AssertionFailure() << fmt::format("it is {} of {}, not {} of {}", actual.shape(), actual.dtype(),
                                                      expected.shape(), expected.dtype());
  }
  const BackendScope scope(Backend::reference);
  const NDArray left = actual.contiguous(), right = expected.contiguous();
  const RawArray &a = detail::raw(left), &e = detail::raw(right);
  const std::int64_t bytes = a.size * item_size(a.dtype);
  if (bytes == 0 || std::memcmp(a.bytes(), e.bytes(), bytes) == 0) return testing::AssertionSuccess();
  const auto as = [&]<class T>(T) {
    return numbers_agree(reinterpret_cast<const T*>(a.bytes()), reinterpret_cast<const T*>(e.bytes()),
                         bytes / static_cast<std::int64_t>(sizeof(T)), tolerance);
  };
  if (detail::real_dtype(a.dtype) == DType::float32) return as(float{});
  if (detail::real_dtype(a.dtype) == DType::float64) return as(double{});
  if (detail::is_half(a.dtype)) return agree(left.astype(DType::float32), right.astype(DType::float32), tolerance);
  return testing::AssertionFailure() << "element " << argmax(left != right).item<std::int64_t>() << " differs";
}

}  // namespace ndtape::test
