#include <cmath>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
using ::testing::AllOf;
using ::testing::HasSubstr;
using testing::Passes;
using testing::validate_op;

NDArray sample() { return random::Generator(5).normal({2, 3}); }

/// sin in raw float32 loops, which stop `shortfall` elements before the end.
NDArray raw_sin(Arg x, int shortfall) {
  NDArray y = empty_like(x);
  for (std::int64_t i = 0; i < x.size() - shortfall; ++i) y.data<float>()[i] = std::sin(x.data<float>()[i]);
  return y;
}

NDArray raw_sin_backward(Arg g, Arg, Arg x) {
  NDArray dx = empty_like(x);
  for (std::int64_t i = 0; i < x.size(); ++i) dx.data<float>()[i] = g.data<float>()[i] * std::cos(x.data<float>()[i]);
  return dx;
}

std::vector<ArraySpec> same_as_input(const std::vector<ArraySpec>& inputs, const Attrs&) { return inputs; }

std::string failure_of(const Op& op, const testing::ValidateOptions& options = {}) {
  const testing::Validation result = validate_op(op, {sample()}, options);
  EXPECT_FALSE(result.ok()) << result;
  return to_string(result);
}

TEST(ValidateOp, HoldsAFloat32KernelOfRawLoopsOnlyToWhatItDeclares) {
  const auto forward = [](Arg x) { return raw_sin(x, 0); };
  const testing::Validation bare = validate_op(custom_op("raw_sin", forward, raw_sin_backward), {sample()});
  EXPECT_THAT(bare, Passes());
  EXPECT_THAT(to_string(bare), AllOf(HasSubstr("gradients to order 1"), HasSubstr("skipped  higher derivatives"),
                                     HasSubstr("skipped  the shape rule")));
  EXPECT_THAT(validate_op(custom_op("raw_sin", forward, raw_sin_backward,
                                    {.shape_rule = same_as_input, .dtypes = {DType::float32}}),
                          {sample()}),
              Passes());
  EXPECT_THAT(to_string(validate_op(custom_op("raw_sin", forward), {sample()})),
              AllOf(HasSubstr("passed"), HasSubstr("no backward")));
  EXPECT_THAT(failure_of(custom_op("raw_sin", forward, raw_sin_backward, {.dtypes = {DType::float32, DType::float64}})),
              HasSubstr("in float64"));
}

TEST(ValidateOp, FindsElementsLeftUnwrittenAndWritesPastTheEnd) {
  EXPECT_THAT(failure_of(custom_op("short", [](Arg x) { return raw_sin(x, 1); })),
              AllOf(HasSubstr("left unwritten"), HasSubstr("[1, 2]")));
  EXPECT_THAT(failure_of(custom_op("long", [](Arg x) { return raw_sin(x, -1); })),
              HasSubstr("writes outside an array"));
  EXPECT_THAT(failure_of(custom_op("adds", sin, [](Arg g, Arg, Arg x) { return empty_like(x) += g * cos(x); })),
              HasSubstr("gradient 0 differs in float32 with what new memory held"));
}

TEST(ValidateOp, FindsAChangedInput) {
  EXPECT_THAT(failure_of(custom_op("scribbler", [](Arg x) { return x *= 2; })), HasSubstr("changes input 0"));
}

TEST(ValidateOp, FindsAWrongShapeRuleOrValue) {
  EXPECT_THAT(failure_of(custom_op("turned", transpose, {.shape_rule = same_as_input})),
              HasSubstr("shape rule promised"));
  EXPECT_THAT(failure_of(find_op("sin"), {.expected = {cos(sample())}}), HasSubstr("from the expected one"));
}

TEST(ValidateOp, FindsDtypesThatDisagree) {
  const auto op = custom_op("uneven", [](Arg x) { return x * (x.dtype() == DType::float32 ? 2 : 3); },
                            {.dtypes = {DType::float32, DType::float64}});
  EXPECT_THAT(failure_of(op), HasSubstr("in float32 from float64"));
}

TEST(ValidateOp, ExpectsAnInfinityOnlyWhereANarrowDtypeOverflows) {
  // The gradient for the divisor is -1e6 times the upstream one, and float16 ends at 65504.
  EXPECT_THAT(validate_op(find_op("divide"), {array({1.0, 1.0, 1.0}), array({1e-3, -1e-3, 1e-3})}), Passes());
  const auto early = custom_op("early", [](Arg x) { return x * 1e3 * 1e3 * 1e-6; },
                               {.dtypes = {DType::float16, DType::float32, DType::float64}});
  EXPECT_THAT(failure_of(early), HasSubstr("in float16 from float64"));
}

TEST(ValidateOp, FindsWrongFirstAndSecondGradients) {
  EXPECT_THAT(failure_of(custom_op("first", sin, [](Arg g, Arg y, Arg) { return g * y; })),
              HasSubstr("culprit  first"));
  const auto second = custom_op("second", sin, [](Arg g, Arg, Arg x) { return g * cos(stop_gradient(x)); });
  EXPECT_THAT(failure_of(second), HasSubstr("at order 2"));
  EXPECT_THAT(validate_op(second, {sample()}, {.order = 1}), Passes());
}

TEST(ValidateOp, FindsATunedKernelThatIgnoresStrides) {
  const Kernel original = register_kernel("negative", Backend::cpu, DType::float32, [](const KernelCall& call) {
    if (call.input(0).strides[0] < 0 || call.output().strides[0] < 0) return;
    for (std::int64_t i = 0; i < call.output().size; ++i)
      call.output().data<float>()[i] = -call.input(0).data<float>()[i];
  });
  const std::string report = failure_of(find_op("negative"), {.order = 0});
  register_kernel("negative", Backend::cpu, DType::float32, original);
  EXPECT_THAT(report, HasSubstr("on the cpu backend with Fortran-ordered inputs"));
}

}  // namespace
}  // namespace ndtape::test
