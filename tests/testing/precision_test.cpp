// The sweep's judge must catch the plain formulas that it is there for.

#include "testing/precision.hpp"

#include "ndtape/testing.hpp"

namespace ndtape::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Optional;

/// Replaces a float32 kernel by a formula in ops, until the scope ends.
template <NDArray (*Formula)(const NDArray&)> class PlainKernel {
 public:
  explicit PlainKernel(std::string_view op)
      : op_(op), original_(register_kernel(op, Backend::cpu, DType::float32, run)) {}
  ~PlainKernel() { register_kernel(op_, Backend::cpu, DType::float32, original_); }

 private:
  static void run(const KernelCall& call) {
    *call.output().data<float>() = Formula(call_of(call).inputs[0]).template item<float>();
  }

  std::string_view op_;
  Kernel original_;
};

NDArray root_of_squares(const NDArray& x) { return sqrt(sum(x * x)); }

NDArray mean_in_bfloat16(const NDArray& x) {
  NDArray total = zeros({}, DType::bfloat16);
  for (std::int64_t i = 0; i < x.size(); ++i) total = total + x(i).astype(DType::bfloat16);
  return total / x.size();
}

TEST(LossOfPrecision, FindsAnIntermediateThatLeavesTheRange) {
  const Attrs attrs;
  for (const double scale : {0x1p66, 0x1p-80}) {
    const Probe probe{find_op("norm2"), attrs, {array({3.0, 4.0}) * scale}};
    EXPECT_EQ(loss_of_precision(probe, {DType::float32}), "");
    const PlainKernel<root_of_squares> plain("norm2");
    EXPECT_THAT(loss_of_precision(probe, {DType::float32}), Optional(HasSubstr("output 0")));
  }
}

TEST(LossOfPrecision, FindsANarrowSumOnceTheInputIsLengthened) {
  const Op& op = find_op("mean");
  const Attrs attrs;
  const Arrays sample{array({1.0, 1.0})};
  const std::vector<Arrays> longer = lengthened(op, attrs, sample, 520);
  ASSERT_EQ(longer.size(), 1U);
  const PlainKernel<mean_in_bfloat16> plain("mean");
  EXPECT_EQ(loss_of_precision({op, attrs, sample}, {DType::bfloat16}), "");
  EXPECT_THAT(loss_of_precision({op, attrs, longer[0]}, {DType::bfloat16}), Optional(HasSubstr("output 0")));
}

TEST(Lengthened, StretchesTogetherTheAxesThatMustAgree) {
  std::vector<std::string> shapes;
  for (const Arrays& x : lengthened(find_op("matmul"), {}, {ones({2, 3}), ones({3, 4})}, 100)) {
    shapes.push_back(to_string(x[0].shape()) + to_string(x[1].shape()));
  }
  EXPECT_THAT(shapes, ::testing::UnorderedElementsAre("[100, 3][3, 4]", "[2, 100][100, 4]", "[2, 3][3, 100]"));
}

}  // namespace
}  // namespace ndtape::test
