#include <cmath>
#include <thread>

#include "ndtape/minimal.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

TEST(TapedWrites, DifferentiateByTheValueThatWasWatched) {
  const auto f = [](const NDArray& x) {
    x *= x;
    x(0) += x(1);
    return x;
  };
  EXPECT_THAT(gradient_of(f, array({2.0, 3.0})), Are({4, 12}));
}

TEST(TapedWrites, CarryAGradientIntoAnUnwatchedArrayAndItsAliases) {
  const auto f = [](const NDArray& x) {
    const NDArray buffer = zeros({2, 2}, DType::float64), column = buffer(all(), 1);
    buffer(1) = x * x;
    return column * 10;
  };
  EXPECT_THAT(gradient_of(f, array({2.0, 3.0})), Are({0, 60}));
}

TEST(TapedWrites, CutOffWhatIsOverwritten) {
  const auto f = [](const NDArray& x) {
    const NDArray y = exp(x);
    y(range(0, 2)) = 0;
    floor(in_place(y(3)));
    return y;
  };
  EXPECT_THAT(gradient_of(f, zeros({4}, DType::float64)), Are({0, 0, 1, 0}));
}

TEST(TapedWrites, ReadOverlappingSourcesFirst) {
  const auto f = [](const NDArray& x) {
    const NDArray y = x.copy();
    y(range(1, 3)) = y(range(0, 2));
    y += flip(y);
    return y * array({1.0, 10.0, 100.0});
  };
  EXPECT_THAT(gradient_of(f, counting({3})), Are({1 + 20 + 100, 101, 0}));
}

TEST(TapedWrites, GoThroughMasksAndRepeatedIndices) {
  const auto f = [](const NDArray& x) {
    const NDArray y = x * 1;
    y(y > 2.5) *= 5;
    y(array({0, 0})) = x(range(1, 3)) * 100;
    return y;
  };
  EXPECT_THAT(gradient_of(f, array({1.0, 2.0, 3.0})), Are({0, 1, 105}));
}

TEST(TapedWrites, CastAndBroadcastTheirSource) {
  const auto f = [](const NDArray& x) { return zeros({3, 2}).assign(x); };
  EXPECT_THAT(gradient_of(f, array({1.0, 2.0})), Are({3, 3}));
}

TEST(TapedWrites, KeepAConstantThatARuleNeeds) {
  const NDArray c = array({2.0, 3.0});
  const auto f = [&](const NDArray& x) {
    NDArray y = x * c;
    c += 100;
    return y;
  };
  EXPECT_THAT(gradient_of(f, counting({2})), Are({2, 3}));
}

TEST(TapedWrites, KeepSecondDerivativesThroughASavedValueThatIsOverwritten) {
  const auto f = [](const NDArray& x) {
    const NDArray y = exp(x);
    NDArray z = y * y;
    y.assign(0);
    return z;
  };
  EXPECT_THAT(hessian(f)(scalar(0.5)), AreNear({4 * std::exp(1.0)}));
}

TEST(TapedWrites, KeepSecondDerivativesThroughAWriteThatTheOuterTapeIsPausedFor) {
  const NDArray x = scalar(0.5);
  Tape outer, inner;
  outer.watch(x);
  inner.watch(x);
  const NDArray y = x * 2, z = y * y;
  {
    const Tape::Pause first = outer.pause(), second = inner.pause();
    y.assign(0);
  }
  EXPECT_THAT(outer.gradient(inner.gradient(z, x), x), Are({8}));
}

TEST(TapedWrites, FillARecurrenceInLinearTime) {
  constexpr int count = 50'000;
  const auto f = [](const NDArray& rate) {
    const NDArray y = ones({count}, DType::float64);
    for (int i = 1; i < count; ++i) y(i) = y(i - 1) * rate;
    return y(-1);
  };
  EXPECT_THAT(gradient_of(f, scalar(1.0)), Are({count - 1}));
}

TEST(TapedWrites, DoNotReachBorrowedOrExposedMemoryThatWasSaved) {
  double memory[2] = {2, 3};
  NDArray exposed = array({5.0, 7.0}), later = array({1.0, 10.0});
  auto* pointer = exposed.data<double>();
  const auto f = [&](const NDArray& x) {
    NDArray y = x * borrow(memory, {2}) * exposed * later;
    memory[0] = pointer[1] = later.data<double>()[1] = -1;
    return y;
  };
  EXPECT_THAT(gradient_of(f, counting({2})), Are({10, 210}));
}

TEST(TapedWrites, KeepSecondDerivativesOfBorrowedMemory) {
  double memory[1] = {2};
  const NDArray x = borrow(memory, {1});
  EXPECT_THAT(
      gradient_of([](const NDArray& v) { return gradient_of([](const NDArray& w) { return w * w * w; }, v); }, x),
      Are({12}));
}

TEST(TapedWrites, FromAnotherThreadAreAnErrorThatNamesTheOp) {
  const NDArray c = array({2.0});
  const auto f = [&](const NDArray& x) {
    NDArray y = x / c;
    std::thread([&] { c.assign(4); }).join();
    return y;
  };
  EXPECT_THAT(error_of([&] { gradient_of(f, array({1.0})); }), Says("divide", "input 1, which has since been changed"));
}

TEST(TapedWrites, ThroughAPointerToAResultAreAnErrorButReadsAreNot) {
  const auto with_first = [](double value) {
    return [=](const NDArray& x) {
      NDArray y = x + 1;
      y.data<double>()[0] = value;
      return y;
    };
  };
  EXPECT_THAT(error_of([&] { gradient_of(with_first(9), counting({2})); }), Says("add", "pointer"));
  EXPECT_THAT(gradient_of(with_first(1), counting({2})), Are({1, 1}));
}

TEST(Writes, AreBeforeAWatchThatComesAfterThem) {
  const NDArray w = scalar(3.0);
  Tape tape({.reusable = true});
  tape.watch(w);
  w *= 0.5;
  tape.watch(w);
  EXPECT_THAT(tape.gradient(w * w, w), Are({3}));
}

TEST(Writes, ByTheOwnerOfBorrowedMemoryAreSeenBetweenItsUses) {
  double factor = 2;
  const NDArray borrowed = borrow(&factor, {});
  const auto f = [&](const NDArray& x) {
    const NDArray y = x * borrowed * borrowed;
    factor = 5;
    return y * borrowed;
  };
  EXPECT_THAT(gradient_of(f, scalar(1.0)), Are({20}));
}

}  // namespace
}  // namespace ndtape::test
