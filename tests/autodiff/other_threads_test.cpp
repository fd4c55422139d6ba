#include <future>
#include <thread>

#include "ndtape/testing.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using ::testing::HasSubstr;

NDArray elsewhere(const std::function<NDArray()>& work) { return std::async(std::launch::async, work).get(); }

TEST(OtherThreads, WorkOnAWatchedArrayIsRefused) {
  const auto compiled_square = compile([](X x) { return x * x; });
  compiled_square(scalar(1.0));
  const std::vector<std::function<NDArray(X)>> functions{
      [](X w) { return elsewhere([&] { return w * w; }); },
      [](X w) { return elsewhere([&] { return sin(w * w); }) * 2 + w; },
      [](X w) { return elsewhere([y = w * 2] { return y * y; }) + w; },
      [](X w) { return elsewhere([&, total = scalar(0.0)] { return total += w; }) + w; },
      [](X w) { return elsewhere([&, total = w * 1] { return total += w; }); },
      [](X w) { return elsewhere([&] { return gradient_of([](X v) { return v * v; }, w); }) + w; },
      [](X w) { return elsewhere([&] { return grad([&](X v) { return v * w; })(scalar(1.0)); }) + w; },
      [&](X w) { return elsewhere([&] { return compiled_square(w); }) + w; },
  };
  for (const auto& f : functions)
    EXPECT_THAT(error_of([&] { gradient_of(f, scalar(3.0)); }), HasSubstr("another thread")) << &f - functions.data();
}

TEST(OtherThreads, ConstantsFromThemStayConstants) {
  const NDArray w = scalar(3.0), other = scalar(5.0);
  gradient_of([](X v) { return v * v; }, other);
  const NDArray before = elsewhere([&] { return w * w; });
  const std::vector<std::function<NDArray()>> constants{
      [&] { return before; },
      [&] { return elsewhere([&] { return other + 4; }); },
      [&] { return elsewhere([&] { return stop_gradient(w * w); }); },
      [&] { return stop_gradient(elsewhere([&] { return w * w; })); },
      [&] { return elsewhere([&] { return grad([](X v) { return v * v; })(other) - 1; }); },
  };
  for (const auto& constant : constants)
    EXPECT_THAT(gradient_of([&](X v) { return v * constant(); }, w), Are({9})) << &constant - constants.data();
}

TEST(OtherThreads, EachMayHaveATapeOnTheSameWeights) {
  const NDArray w = scalar(3.0);
  std::vector<std::jthread> threads;
  for (int k = 0; k < 4; ++k) {
    threads.emplace_back([&, k] {
      for (int i = 0; i < 200; ++i) {
        Tape tape;
        tape.watch(w);
        NDArray constant;
        {
          const auto pause = tape.pause();
          constant = w * k;
        }
        ASSERT_THAT(tape.gradient(w * w * constant, w), Are({18.0 * k}));
      }
    });
  }
}

TEST(OtherThreads, ARecorderRefusesTheirWork) {
  const NDArray x = scalar(3.0);
  Recorder recorder;
  recorder.input("x", x);
  EXPECT_THAT(error_of([&] { recorder.output("y", elsewhere([&] { return x > 0; })); }), HasSubstr("another thread"));
}

}  // namespace
}  // namespace ndtape::test
