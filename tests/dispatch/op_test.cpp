#include "ndtape/dispatch/op.hpp"

#include <algorithm>
#include <thread>

#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using enum DType;

std::string error_of_run(std::string_view op, const std::vector<NDArray>& inputs, const Attrs& attrs = {}) {
  return error_of([&] { find_op(op).run(inputs, attrs); });
}

TEST(FindOp, SuggestsTheNearestName) {
  EXPECT_EQ(find_op("matmul").name(), "matmul");
  EXPECT_THAT(error_of([] { find_op("matmull"); }), Says("find_op", "did you mean \"matmul\"?"));
  EXPECT_THAT(error_of([] { find_op("Softmax"); }), Says("find_op", "did you mean \"softmax\"?"));
  EXPECT_THAT(error_of([] { find_op(""); }), Says("find_op", "list_ops()"));
  EXPECT_THAT(error_of([] { find_op(std::string(100'000, 'x')); }), Says("find_op", "list_ops()"));
}

TEST(ListOps, IsSortedByName) {
  const std::vector<Op> ops = list_ops();
  EXPECT_GT(ops.size(), 100);
  EXPECT_TRUE(std::ranges::is_sorted(ops, {}, &Op::name));
}

TEST(Run, TakesAttributesAsTheyAreNaturallyWritten) {
  const auto total = [](const Attrs& attrs) { return find_op("sum").run({counting({2, 2})}, attrs).at(0); };
  EXPECT_THAT(total({}), Are({}, {6}));
  EXPECT_THAT(total({{"axes", all()}}), Are({}, {6}));
  EXPECT_THAT(total({{"axes", 0}}), Are({2}, {2, 4}));
  EXPECT_THAT(total({{"axes", {0}}}), Are({2}, {2, 4}));
  EXPECT_THAT(total({{"axes", {}}}), Are({2, 2}, {0, 1, 2, 3}));
  EXPECT_THAT(total({{"axes", {0, -1}}, {"keepdims", true}}), Are({1, 1}, {6}));
}

TEST(Run, NamesTheAttributeThatIsWrong) {
  const NDArray x = ones({2});
  EXPECT_EQ(error_of_run("sum", {x}, {{"axis", 0}}), "sum: there is no attribute \"axis\"; it has axes, keepdims");
  EXPECT_THAT(error_of_run("exp", {x}, {{"base", 2}}), Says("exp", "it has none"));
  EXPECT_THAT(error_of_run("reshape", {x}), Says("reshape", "\"shape\" is missing"));
  EXPECT_THAT(error_of_run("sum", {x}, {{"axes", 0.5}}), Says("sum", "\"axes\" is 0.5"));
  EXPECT_THAT(error_of_run("sum", {x}, {{"keepdims", "yes"}}), Says("sum", "true or false"));
  EXPECT_THAT(error_of_run("astype", {x}, {{"dtype", 3}}), Says("astype", "a dtype"));
  EXPECT_THAT(error_of_run("cumsum", {x}, {{"axis", std::int64_t{1} << 32}}), Says("cumsum", "fits int32"));
  EXPECT_THAT(error_of([] { Attrs({{"a", 1}, {"a", 2}}); }), Says("Attrs", "twice"));
}

TEST(Run, RefusesTheWrongNumberOfInputs) {
  const NDArray x = ones({2});
  EXPECT_EQ(error_of_run("add", {x}), "add: it takes 2 inputs, not 1");
  EXPECT_EQ(error_of_run("transpose", {x, x}), "transpose: it takes 1 input, not 2");
  EXPECT_EQ(error_of_run("concat", {}), "concat: it takes 1 or more inputs, not 0");
  EXPECT_EQ(error_of_run("linear", {x}), "linear: it takes 2 to 3 inputs, not 1");
}

TEST(Attrs, AreReadBackByName) {
  Attrs attrs{{"rate", 0.5}, {"mode", "same"}};
  attrs.set("rate", 2);
  EXPECT_EQ(attrs.get<double>("rate"), 2);
  EXPECT_EQ(attrs.get<std::string>("mode"), "same");
  EXPECT_EQ(attrs.get("count", 7), 7);
  EXPECT_EQ(to_string(attrs), "{rate: 2, mode: \"same\"}");
}

TEST(Infer, KeepsWhatIsKnownAndRefusesWhatCannotFit) {
  const auto infer = [](std::string_view op, const Shape& a, const Shape& b) {
    return find_op(op).infer({{a, float32}, {b, int64}}).at(0).shape;
  };
  EXPECT_EQ(infer("matmul", {-1, 3}, {-1, 5}), Shape({-1, 5}));
  EXPECT_EQ(infer("add", {-1, -1, -1}, {4, 1}), Shape({-1, 4, -1}));
  EXPECT_EQ(infer("concat", {2, -1}, {3, 4}), Shape({5, 4}));
  EXPECT_EQ(infer("add", Shape::unknown(), {4}), Shape::unknown());
  EXPECT_THAT(error_of([&] { infer("matmul", {-1, 3}, {4, 5}); }), Says("matmul", "3 and 4"));
  EXPECT_THAT(error_of([&] { infer("add", {-2}, {1}); }), Says("add", "below -1"));
  EXPECT_THAT(error_of([&] { infer("concat", {INT64_MAX}, {1}); }), Says("concat", "too long"));
}

/// Replaces a kernel until the scope ends.
class KernelScope {
 public:
  KernelScope(std::string_view op, Backend backend, Kernel kernel)
      : op_(op), backend_(backend), before_(register_kernel(op, backend, float64, kernel)) {}
  ~KernelScope() { register_kernel(op_, backend_, float64, before_); }

 private:
  std::string_view op_;
  Backend backend_;
  Kernel before_;
};

void write_the_correction(const KernelCall& call) {
  *call.output().data<double>() = call.attrs().get<double>("correction") + static_cast<double>(call.input(0).size);
}

TEST(RegisterKernel, ReplacesOneDtypeOnOneBackendUntilUndone) {
  const NDArray x = array({1.0, 3.0});
  {
    const KernelScope replaced("var", Backend::cpu, write_the_correction);
    EXPECT_THAT(var(x, all(), {.correction = 40}), Are({42}));
    EXPECT_THAT(var(x.astype(float32)), Are({1}));
    const BackendScope reference(Backend::reference);
    EXPECT_THAT(var(x), Are({1}));
  }
  EXPECT_THAT(var(x), Are({1}));
}

TEST(RegisterKernel, RefusesOpsWithoutKernels) {
  const auto error = [](std::string_view op) {
    return error_of([&] { register_kernel(op, Backend::cpu, float64, write_the_correction); });
  };
  EXPECT_THAT(error("reshape"), Says("register_kernel", "view"));
  EXPECT_THAT(error("stack"), Says("register_kernel", "composed"));
  EXPECT_THAT(error("varr"), Says("register_kernel", "did you mean \"var\""));
}

TEST(RegisterKernel, AMissingOrFailingKernelNamesItsOp) {
  const KernelScope removed("exp", Backend::cpu, nullptr);
  const KernelScope greedy("log", Backend::cpu, [](const KernelCall& call) { call.input(1); });
  EXPECT_THAT(error_of([] { exp(scalar(1.0)); }), Says("exp", "no kernel for float64"));
  EXPECT_THAT(error_of([] { log(scalar(1.0)); }), Says("log", "input 1"));
}

TEST(BackendScope, NestsAndBelongsToItsThread) {
  const KernelScope replaced("var", Backend::reference, write_the_correction);
  const auto on_reference = [] { return var(scalar(5.0)).item<bool>(); };
  const BackendScope outer(Backend::reference);
  {
    const BackendScope inner(Backend::cpu);
    EXPECT_FALSE(on_reference());
  }
  EXPECT_TRUE(on_reference());
  std::thread([&] { EXPECT_FALSE(on_reference()); }).join();
}

}  // namespace
}  // namespace ndtape::test
