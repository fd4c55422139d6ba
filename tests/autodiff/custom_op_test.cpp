#include <cmath>

#include "ndtape/ndtape.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
using Args = const std::vector<NDArray>&;

NDArray cubed(Arg x) { return x * x * x; }
NDArray cubed_backward(Arg g, Arg, Arg x) { return g * x * x * 3; }

TEST(CustomOp, UsesItsBackwardAndNotItsForward) {
  const auto straight_through = custom_op("straight_through", round, [](Arg g, Arg, Arg) { return g; });
  EXPECT_THAT(straight_through(array({0.4, 1.6})), Are({0, 2}));
  EXPECT_THAT(gradient_of(straight_through, array({0.4, 1.6})), Are({1, 1}));
}

TEST(CustomOp, HasHigherDerivativesFromABackwardOfOps) {
  EXPECT_THAT(grad(grad(grad(custom_op("cube", cubed, cubed_backward))))(scalar(2.0)), Are({6}));
  const auto raw_exp = custom_op(
      "raw_exp",
      [](Arg x) {
        NDArray y = empty_like(x);
        *y.data<double>() = std::exp(*x.data<double>());
        return y;
      },
      [](Arg g, Arg y, Arg) { return g * y; });
  EXPECT_THAT(grad(grad(raw_exp))(scalar(1.0)), AreNear({std::exp(1.0)}));
}

TEST(CustomOp, GetsContiguousArrays) {
  int strided = 0;
  const auto op = custom_op(
      "contiguous", [&](Arg x) { return strided += x.is_contiguous() ? 0 : 1, transpose(x); },
      [&](Arg g, Arg y, Arg x) {
        return strided += g.is_contiguous() && y.is_contiguous() && x.is_contiguous() ? 0 : 1, transpose(g);
      });
  EXPECT_THAT(op(transpose(counting({2, 2}))), Are({0, 1, 2, 3}));
  EXPECT_THAT(gradient_of([&](Arg x) { return sum(op(flip(x))); }, counting({2, 2})), Are({1, 1, 1, 1}));
  EXPECT_EQ(strided, 0);
}

TEST(CustomOp, TakesSeveralInputsAndOutputs) {
  const auto by_name = custom_op(
      "sum_and_product", [](Arg a, Arg b) { return std::pair(a + b, a * b); },
      [](Arg g0, Arg g1, Arg, Arg, Arg a, Arg b) {
        return std::array{g0 + g1 * b, g0 + g1 * a};
      });
  const auto by_list = custom_op(
      "sum_and_product",
      [](Args x) {
        return std::vector{x[0] + x[1], x[0] * x[1]};
      },
      [](Args g, Args, Args x) {
        return std::vector{g[0] + g[1] * x[1], g[0] + g[1] * x[0]};
      });
  for (const CustomOp& op : {by_name, by_list}) {
    const std::vector<NDArray> g = grad([&](Arg a, Arg b) {
      return op.run({a, b})[1];
    })(array({2.0, 3.0}), scalar(5.0));
    EXPECT_THAT(g[0], Are({5, 5}));
    EXPECT_THAT(g[1], Are({5}));
    EXPECT_THAT(error_of([&] { op(scalar(1.0), scalar(1.0)); }), Says("sum_and_product", "run()"));
  }
}

TEST(CustomOp, HasAttributesWithDefaults) {
  const auto scale = custom_op(
      "scale", [](OpContext& c, Arg x) { return x * c.attrs().get<double>("by"); },
      [](OpContext& c, Arg g, Arg, Arg) { return g * c.attrs().get<double>("by"); }, {.attrs = {{"by", 2.0}}});
  EXPECT_THAT(scale(scalar(3.0)), Are({6}));
  EXPECT_THAT(gradient_of([&](Arg x) { return scale({x}, {{"by", 7}}); }, scalar(3.0)), Are({7}));
  EXPECT_THAT(error_of([&] { scale({scalar(1.0)}, {{"bye", 7}}); }), Says("scale", "bye"));
}

TEST(CustomOp, SavesIntermediatesForTheFirstOrderOnly) {
  const auto op = custom_op(
      "saving_sin", [](OpContext& c, Arg x) { return c.save(cos(x)), sin(x); },
      [](OpContext& c, Arg g, Arg, Arg) { return g * c.saved(0); });
  EXPECT_THAT(grad(op)(scalar(1.0)), AreNear({std::cos(1.0)}));
  EXPECT_THAT(jvp(op, scalar(1.0), scalar(2.0)).derivative, AreNear({2 * std::cos(1.0)}));
  EXPECT_THAT(error_of([&] { hessian(op)(scalar(1.0)); }), Says("saving_sin", "no higher derivative"));
}

TEST(CustomOp, KnowsWhichGradientsAreWanted) {
  const auto op = custom_op(
      "second", [](Arg, Arg b) { return b; },
      [](OpContext& c, Arg g, Arg, Arg, Arg) {
        EXPECT_FALSE(c.needs_gradient(0));
        return std::vector{NDArray(), g};
      });
  EXPECT_THAT(gradient_of([&](Arg x) { return op(scalar(1.0), x); }, scalar(2.0)), Are({1}));
}

TEST(CustomOp, WithARawBackwardOnlyFailsWhenThatIsDifferentiated) {
  const auto op = custom_op("raw_square", square, [](Arg g, Arg, Arg x) { return g * (2 * x.item<double>()); });
  EXPECT_THAT(gradient_of([&](Arg x) { return stop_gradient(grad(op)(x)) * x; }, scalar(3.0)), Are({6}));
  EXPECT_THAT(error_of([&] { hessian(op)(scalar(3.0)); }), Says("raw_square", "raw elements"));
}

TEST(CustomOp, WithoutABackwardIsAnErrorOnlyOnThePathToASource) {
  const auto op = custom_op("no_rule", cubed);
  const NDArray a = scalar(2.0), b = scalar(3.0);
  Tape tape({.reusable = true});
  tape.watch({a, b});
  const NDArray y = op(a) * b;
  EXPECT_THAT(tape.gradient(y, b), Are({8}));
  EXPECT_THAT(error_of([&] { tape.gradient(y, a); }), Says("no_rule", "no gradient rule"));
}

TEST(CustomOp, RefusesToUseAWatchedArrayThatItCaptured) {
  const NDArray w = scalar(2.0);
  const auto identity = [](Arg g, Arg, Arg) { return g; };
  for (const CustomOp& op : {custom_op(
                                 "leaky", [&](Arg x) { return x * w; }, identity),
                             custom_op(
                                 "leaky", [&](Arg x) { return x * w.item<double>(); }, identity)}) {
    EXPECT_THAT(op(scalar(3.0)), Are({6}));
    EXPECT_THAT(error_of([&] { gradient_of([&](Arg) { return op(scalar(3.0)); }, w); }),
                Says("leaky", "not one of its inputs"));
    EXPECT_THAT(error_of([&] { gradient_of(op, w); }), Says("leaky", "not one of its inputs"));
  }
}

TEST(CustomOp, MayUseATapeOfItsOwnAndWriteToItsArguments) {
  const auto slope = custom_op(
      "slope", [](Arg x) { return x.assign(grad(cubed)(x)); }, [](Arg g, Arg, Arg x) { return g *= x * 6; });
  const NDArray x = scalar(2.0);
  EXPECT_THAT(gradient_of([&](Arg v) { return v * 100 + slope(v); }, x), Are({112}));
  EXPECT_THAT(x, Are({2}));
}

TEST(CustomOp, MayReturnABufferThatItUsesAgain) {
  const NDArray buffer = scalar(0.0);
  const auto op = custom_op(
      "buffered", [&](Arg x) { return buffer.assign(x * x); },
      [&](Arg g, Arg, Arg x) { return buffer.assign(g * x * 2); });
  EXPECT_THAT(gradient_of([&](Arg x) { return op(x) + op(x * 3); }, scalar(1.0)), Are({20}));
}

TEST(CustomOp, OutlivesItsHandleOnATape) {
  EXPECT_THAT(gradient_of([](Arg x) { return custom_op("brief", cubed, cubed_backward)(x); }, scalar(2.0)), Are({12}));
}

TEST(CustomOp, IsHeldToItsShapeRuleAndDtypes) {
  const auto op = custom_op("first_row", [](Arg x) { return x(0); },
                            {.shape_rule =
                                 [](const std::vector<ArraySpec>& in, const Attrs&) {
                                   return std::vector<ArraySpec>{{{2}, in[0].dtype}};
                                 },
                             .dtypes = {DType::float32}});
  EXPECT_EQ(op.infer({{{-1, 2}, DType::float32}})[0].shape, (Shape{2}));
  EXPECT_THAT(op(ones({3, 2})), Are({1, 1}));
  EXPECT_THAT(error_of([&] { op(ones({3, 4})); }), Says("first_row", "promised float32 [2]"));
  EXPECT_THAT(error_of([&] { op(counting({3, 2})); }), Says("first_row", "takes float32"));
}

TEST(CustomOp, NamesItselfInTheErrorsOfItsBackward) {
  const auto error_with = [](auto backward) {
    return error_of([&] { gradient_of(custom_op("faulty", cubed, backward), counting({3})); });
  };
  EXPECT_THAT(error_with([](Arg g, Arg, Arg) { return g(0); }), Says("faulty", "has shape []"));
  EXPECT_THAT(error_with([](Arg g, Arg, Arg) { return g * expand_dims(g, 1); }), Says("faulty", "has shape [3, 3]"));
  EXPECT_THAT(error_with([](Arg g, Arg, Arg) { return std::pair(g, g); }), Says("faulty", "2 gradients for 1 inputs"));
  EXPECT_THAT(error_with([](Arg, Arg, Arg) { return NDArray(); }), Says("faulty", "no gradient for input 0"));
  EXPECT_THAT(error_with([](Arg g, Arg) { return g; }), Says("faulty", "takes 2 arrays"));
  EXPECT_THAT(error_with([](Arg g, Arg, Arg) { return g + ones({2}); }), Says("faulty", "add: cannot broadcast"));
}

TEST(CustomOp, LeavesTheTapeUsableAfterItThrows) {
  const auto op = custom_op("thrower", [](Arg) -> NDArray { throw std::logic_error("no"); });
  EXPECT_THAT(gradient_of(
                  [&](Arg x) {
                    EXPECT_THROW(op(x), std::logic_error);
                    return x * x;
                  },
                  scalar(3.0)),
              Are({6}));
}

TEST(CustomOp, CanBeRegisteredOnceAndGivenAKernel) {
  static const auto op = custom_op("registered_cube", cubed, cubed_backward,
                                   {.shape_rule = [](const std::vector<ArraySpec>& in, const Attrs&) { return in; }});
  register_op(op);
  EXPECT_THAT(error_of([] { register_op(custom_op("registered_cube", cubed)); }),
              Says("register_op", "registered_cube"));
  static int calls = 0;
  calls = 0;
  register_kernel("registered_cube", Backend::cpu, DType::float64, [](const KernelCall& call) {
    ++calls;
    *call.output().data<double>() = std::pow(*call.input(0).data<double>(), 3);
  });
  EXPECT_THAT(find_op("registered_cube").run({scalar(2.0)})[0], Are({8}));
  EXPECT_THAT(gradient_of(op, scalar(2.0)), Are({12}));
  EXPECT_THAT(op(scalar(2.0F)), Are({8}));
  EXPECT_EQ(calls, 2);
}

}  // namespace
}  // namespace ndtape::test
