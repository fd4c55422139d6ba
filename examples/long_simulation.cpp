// A damped pendulum over 200,000 steps with scan. Its plan is the size of one step, and with checkpoints the gradient
// keeps some 900 states. Newton's method finds the damping that leaves a given energy.

#include <ndtape/ndtape.hpp>

namespace nd = ndtape;
using nd::NDArray;

NDArray last_energy(const NDArray& damping) {
  constexpr double h = 1e-4;
  const auto step = [&](const NDArray& state, const NDArray&) {
    const NDArray speed = state(1) - h * (nd::sin(state(0)) + damping * state(1));
    return std::pair{nd::stack({state(0) + h * speed, speed}), std::vector<NDArray>()};
  };
  const NDArray last = nd::scan(step, nd::array({1.0, 0.0}), nd::arange(200'000), {.checkpoint = true}).first;
  return nd::square(last(1)) / 2 + 1 - nd::cos(last(0));
}

int main() {
  constexpr double wanted = 0.05;
  const auto miss = nd::compile(nd::value_and_grad([](const NDArray& d) { return nd::log(last_energy(d) / wanted); }));
  NDArray damping = nd::scalar(0.05);
  for (int step = 0; step < 5; ++step) {
    const auto [value, slope] = miss(damping);
    fmt::print("a damping of {:.6f} leaves {:.6f}\n", damping, wanted * nd::exp(value));
    damping = damping - value / slope;
  }
  const nd::PlanReport plan = miss.explain(damping);
  fmt::print("the plan has {} steps, and {} bytes of scratch memory\n", plan.steps, plan.bytes);
  return std::abs(miss(damping).value.item<double>()) < 1e-8 ? 0 : 1;
}
