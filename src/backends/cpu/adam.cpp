#include "backends/adam.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/adam.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> class Squares {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;

 public:
  explicit Squares(const SquaresParams& p) : p_(p), range_(plain_range<T>(p.epsilon)) {}

  /// Takes a gradient into `held`, and returns the root.
  HWY_INLINE V step(V& held, V g) const {
    const D d;
    const auto number = [](double x) HWY_ATTR { return hn::Set(D(), static_cast<T>(x)); };
    const V sum = hn::MulAdd(g * number(p_.share), g, hn::NegMulAdd(held, number(p_.forget), held));
    const auto plain = hn::And(hn::And(held >= hn::Zero(d), sum >= number(range_.least)), sum <= number(range_.most));
    if (HWY_LIKELY(hn::AllTrue(d, plain))) {
      held = sum;
      return hn::Sqrt(sum);
    }
    T sums[lane_count<D>], roots[lane_count<D>];
    hn::StoreU(held, d, sums);
    hn::StoreU(g, d, roots);
    for (int64_t i = 0; i < lane_count<D>; ++i) roots[i] = step_in_roots(sums[i], roots[i]);
    held = hn::IfThenElse(plain, sum, hn::LoadU(d, sums));
    return hn::IfThenElse(plain, hn::Sqrt(sum), hn::LoadU(d, roots));
  }

 private:
  HWY_NOINLINE T step_in_roots(T& held, T g) const {
    const double old = held < 0 ? -held : std::sqrt(double{held});
    const double root = std::hypot(old * std::sqrt(1 - p_.forget), g * std::sqrt(p_.share)), sum = root * root;
    held = static_cast<T>(root == 0 || (sum >= range_.least && sum <= range_.most) ? sum : -root);
    return static_cast<T>(root);
  }

  SquaresParams p_;
  PlainRange range_;
};

template <class T> class AdamStep {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;

 public:
  explicit AdamStep(const KernelCall& call) : call_(call), inputs_{{call, 0}, {call, 1}, {call, 2}, {call, 3}} {}

  void run(int64_t begin, int64_t end) const {
    const auto& p = params<AdamParams>(call_);
    const double rate = Dense<double>(call_, 4)[0], count = Dense<double>(call_, 5)[0];
    // Both bias corrections are folded into two numbers.
    const double root = std::sqrt(1 - std::pow(p.beta2, count));
    const auto number = [](double x) HWY_ATTR { return hn::Set(D(), static_cast<T>(x)); };
    const V step = number(rate * root / (1 - std::pow(p.beta1, count))),
            floor = number(std::max<double>(root * p.epsilon, std::numeric_limits<T>::denorm_min()));
    const V kept = number(p.decoupled ? 1 - rate * p.weight_decay : 1), decay = number(p.weight_decay);
    const V share1 = number(1 - p.beta1);
    const Squares<T> squares(squares_of(p));
    const bool adds_decay = !p.decoupled && p.weight_decay != 0;
    const T* const in[] = {inputs_[0].begin(), inputs_[1].begin(), inputs_[2].begin(), inputs_[3].begin()};
    T* const out[] = {call_.output(0).data<T>(), call_.output(1).data<T>(), call_.output(2).data<T>()};

    const auto update = [&]<bool Whole>(int64_t i) HWY_ATTR {
      const auto load = [&](int k) HWY_ATTR {
        return Whole ? hn::LoadU(D(), in[k] + i) : load_partial(D(), in[k] + i, end - i);
      };
      const V x = load(0), old_mean = load(1), g = adds_decay ? hn::MulAdd(x, decay, load(3)) : load(3);
      const V mean = hn::MulAdd(g, share1, hn::NegMulAdd(old_mean, share1, old_mean));
      V square = load(2);
      const V spread = squares.step(square, g) + floor;
      const V results[] = {hn::NegMulAdd(mean / spread, step, x * kept), mean, square};
      for (int k = 0; k < 3; ++k)
        Whole ? hn::StoreU(results[k], D(), out[k] + i) : store_partial(results[k], D(), out[k] + i, end - i);
    };
    int64_t i = begin;
    for (; i + lane_count<D> <= end; i += lane_count<D>) update.template operator()<true>(i);
    if (i < end) update.template operator()<false>(i);
  }

 private:
  const KernelCall& call_;
  Dense<T> inputs_[4];
};

template <class T> void adam_step_in(const KernelCall& call) {
  const AdamStep<T> step(call);
  share_work(call.output().size, 3, [&](int64_t begin, int64_t end) { step.run(begin, end); });
}

void adam_step(const KernelCall& call) {
  call.output().dtype == DType::float32 ? adam_step_in<float>(call) : adam_step_in<double>(call);
}

template <class T> void squares_step_in(const KernelCall& call) {
  const Dense<T> sums(call, 0), gradients(call, 1);
  share_work(call.output().size, 2, [&](int64_t begin, int64_t end) HWY_ATTR {
    const hn::ScalableTag<T> d;
    constexpr int64_t lanes = lane_count<hn::ScalableTag<T>>;
    const Squares<T> squares(params<SquaresParams>(call));
    T *const new_sums = call.output(0).data<T>(), *const roots = call.output(1).data<T>();
    int64_t i = begin;
    for (; i + lanes <= end; i += lanes) {
      auto held = hn::LoadU(d, sums.begin() + i);
      hn::StoreU(squares.step(held, hn::LoadU(d, gradients.begin() + i)), d, roots + i);
      hn::StoreU(held, d, new_sums + i);
    }
    if (i == end) return;
    auto held = load_partial(d, sums.begin() + i, end - i);
    store_partial(squares.step(held, load_partial(d, gradients.begin() + i, end - i)), d, roots + i, end - i);
    store_partial(held, d, new_sums + i, end - i);
  });
}

void squares_step(const KernelCall& call) {
  call.output().dtype == DType::float32 ? squares_step_in<float>(call) : squares_step_in<double>(call);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(adam_step);
HWY_EXPORT(squares_step);

void add_adam(const OpTable& table) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    table.add_kernel("adam_step", Backend::cpu, dtype, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(adam_step)(call);
    });
    table.add_kernel("squares_step", Backend::cpu, dtype, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(squares_step)(call);
    });
  }
}

}  // namespace ndtape::detail::cpu
#endif
