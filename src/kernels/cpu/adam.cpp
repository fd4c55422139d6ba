#include "kernels/adam.hpp"

#include <cmath>

#include "kernels/cpu/simd.hpp"
#include "kernels/dense.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/adam.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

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
    const V step = number(rate * root / (1 - std::pow(p.beta1, count))), floor = number(root * p.epsilon);
    const V kept = number(p.decoupled ? 1 - rate * p.weight_decay : 1), decay = number(p.weight_decay);
    const V share1 = number(1 - p.beta1), share2 = number(1 - p.beta2);
    const bool adds_decay = !p.decoupled && p.weight_decay != 0;
    const T* const in[] = {inputs_[0].begin(), inputs_[1].begin(), inputs_[2].begin(), inputs_[3].begin()};
    T* const out[] = {call_.output(0).data<T>(), call_.output(1).data<T>(), call_.output(2).data<T>()};

    const auto update = [&]<bool Whole>(int64_t i) HWY_ATTR {
      const auto load = [&](int k) HWY_ATTR {
        return Whole ? hn::LoadU(D(), in[k] + i) : load_partial(D(), in[k] + i, end - i);
      };
      const V x = load(0), old_mean = load(1), old_square = load(2),
              g = adds_decay ? hn::MulAdd(x, decay, load(3)) : load(3);
      const V mean = hn::MulAdd(g - old_mean, share1, old_mean);
      const V square = hn::MulAdd(hn::MulSub(g, g, old_square), share2, old_square);
      const V results[] = {hn::NegMulAdd(mean / (hn::Sqrt(square) + floor), step, x * kept), mean, square};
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

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(adam_step);

void add_adam(const OpTable& table) {
  for (const DType dtype : {DType::float32, DType::float64})
    table.add_kernel("adam_step", Backend::cpu, dtype, [](const KernelCall& call) {
      HWY_DYNAMIC_DISPATCH(adam_step)(call);
    });
}

}  // namespace ndtape::detail::cpu
#endif
