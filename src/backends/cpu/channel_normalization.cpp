// Batch and group normalisation. A group is read from memory once each way, and then from the cache.

#include "ndtape/ops/channel_normalization.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"
#include "backends/normalize.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/channel_normalization.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> class Groups {
  using V = hn::Vec<hn::ScalableTag<T>>;
  static constexpr double largest = std::numeric_limits<T>::max();
  /// Below this, squares that matter may have underflowed.
  static constexpr double least_spread = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();

  static HWY_INLINE V splat(double x) { return hn::Set(hn::ScalableTag<T>(), static_cast<T>(x)); }

  /// The mean is in two parts, of which the second is what rounding the first left out.
  struct Statistics {
    HWY_INLINE V centred(V x) const { return x - splat(rough) - splat(rest); }
    T rough = 0, rest = 0, scale = 0;
  };

 public:
  Groups(const KernelCall& call, int input)
      : p_(params<ops::ChannelParams>(call)),
        x_(call, input),
        weight_(call, input + 1),
        examples_(call.input(input).shape[0]),
        groups_(call.input(input).shape[1]),
        each_(call.input(input).shape[2]),
        cells_(call.input(input).shape[3]),
        count_(static_cast<double>(each_ * cells_ * (p_.across_examples ? examples_ : 1))) {}

  /// These return false where a sum has left the range.
  bool forward(const KernelCall& call) const {
    const Dense<T> bias(call, 2);
    T* const out = call.output().data<T>();
    return all_groups([&](int64_t group, const Statistics& s) HWY_ATTR {
      for_each_row(group, [&](int64_t row, int64_t channel) HWY_ATTR {
        const V scale = splat(s.scale), factor = splat(weight_[channel]), shift = splat(bias[channel]);
        map_row(
            cells_, out + row * cells_,
            [&, s](V v) HWY_ATTR { return hn::MulAdd(s.centred(v) * scale, factor, shift); },
            x_.begin() + row * cells_);
      });
      return true;
    });
  }

  bool backward(const KernelCall& call) const {
    const Dense<T> g(call, 0);
    const int64_t channels = groups_ * each_;
    const Buffer<double> sums({examples_, channels}), products({examples_, channels});
    const bool sound = all_groups([&](int64_t group, const Statistics& s) HWY_ATTR {
      const auto normalised = [s](V v) HWY_ATTR { return s.centred(v) * splat(s.scale); };
      double total = 0, projection = 0, size = 0;
      for_each_row(group, [&](int64_t row, int64_t channel) HWY_ATTR {
        const T* const upstream = g.begin() + row * cells_;
        sums[row] = sum_row<T>(
            cells_, [](V a) HWY_ATTR { return a; }, upstream);
        products[row] = sum_row<T>(
            cells_, [&](V a, V v) HWY_ATTR { return a * normalised(v); }, upstream, x_.begin() + row * cells_);
        total += sums[row] * weight_[channel];
        projection += products[row] * weight_[channel];
        size += std::abs(sums[row]) + std::abs(products[row]);
      });
      // The scale goes into the factors, since a product without it may overflow.
      const V mean = splat(total / count_ * s.scale), along = splat(projection / count_ * s.scale);
      size += (std::abs(total) + std::abs(projection)) * s.scale;
      for_each_row(group, [&](int64_t row, int64_t channel) HWY_ATTR {
        const double scaled = double{weight_[channel]} * s.scale;
        size += scaled != 0 && std::abs(scaled) < std::numeric_limits<T>::min() ? INFINITY : std::abs(scaled);
        const V factor = splat(scaled);
        map_row(
            cells_, call.output().data<T>() + row * cells_,
            [&](V a, V v) HWY_ATTR { return hn::NegMulAdd(normalised(v), along, hn::MulSub(a, factor, mean)); },
            g.begin() + row * cells_, x_.begin() + row * cells_);
      });
      return size <= largest;
    });
    for (int64_t channel = 0; sound && channel < channels; ++channel) {
      double of_weight = 0, of_bias = 0;
      for (int64_t row = channel; row < examples_ * channels; row += channels) {
        of_weight += products[row];
        of_bias += sums[row];
      }
      call.output(1).data<T>()[channel] = static_cast<T>(of_weight);
      call.output(2).data<T>()[channel] = static_cast<T>(of_bias);
    }
    return sound;
  }

 private:
  /// Calls `f(row, channel)` for each of a group's rows, which are the cells of one channel of one example.
  template <class F> HWY_INLINE void for_each_row(int64_t group, const F& f) const {
    for (int64_t part = group; part < (p_.across_examples ? examples_ * groups_ : group + 1); part += groups_) {
      for (int64_t i = 0; i < each_; ++i) f(part * each_ + i, group % groups_ * each_ + i);
    }
  }

  template <class F> HWY_INLINE double mean_of(int64_t group, const F& f) const {
    double total = 0;
    for_each_row(group,
                 [&](int64_t row, int64_t) HWY_ATTR { total += sum_row<T>(cells_, f, x_.begin() + row * cells_); });
    return total / count_;
  }

  bool all_groups(FunctionRef<bool(int64_t, const Statistics&)> f) const {
    std::atomic<bool> sound = true;
    share_work(p_.across_examples ? groups_ : examples_ * groups_, static_cast<int64_t>(count_),
               [&](int64_t begin, int64_t end) HWY_ATTR {
                 for (int64_t group = begin; group < end; ++group) {
                   Statistics s;
                   s.rough = static_cast<T>(mean_of(group, [](V v) HWY_ATTR { return v; }));
                   s.rest = static_cast<T>(mean_of(group, [s](V v) HWY_ATTR { return v - splat(s.rough); }));
                   const double spread =
                       mean_of(group, [s](V v) HWY_ATTR { return s.centred(v) * s.centred(v); }) + p_.epsilon;
                   s.scale = static_cast<T>(1 / std::sqrt(spread));
                   if (!(spread >= least_spread && spread <= largest && f(group, s))) sound = false;
                 }
               });
    return sound;
  }

  const ops::ChannelParams& p_;
  Dense<T> x_, weight_;
  int64_t examples_, groups_, each_, cells_;
  /// The elements in a group.
  double count_;
};

template <class T> bool try_as(const KernelCall& call) {
  return call.num_outputs() == 1 ? Groups<T>(call, 0).forward(call) : Groups<T>(call, 1).backward(call);
}

void normalize_channels(const KernelCall& call) {
  const Shape& shape = call.output().shape;
  if (call.num_outputs() == 1 && shape[1] == 1 && shape[3] == 1 && !params<ops::ChannelParams>(call).across_examples)
    return normalize_layer(call);
  if (!(call.output().dtype == DType::float32 ? try_as<float>(call) : try_as<double>(call))) run_on_reference(call);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(normalize_channels);

void add_channel_normalization(const OpTable& table) {
  for (const std::string_view op : {ops::NormalizeChannels::name, ops::NormalizeChannelsGradient::name}) {
    for (const DType dtype : {DType::float32, DType::float64})
      table.add_kernel(op, Backend::cpu, dtype, [](const KernelCall& call) {
        HWY_DYNAMIC_DISPATCH(normalize_channels)(call);
      });
  }
}

}  // namespace ndtape::detail::cpu
#endif
