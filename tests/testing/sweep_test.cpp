// Every op under the checker, driven by the one table of samples.

#include <map>

#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/testing.hpp"
#include "support/arrays.hpp"
#include "support/samples.hpp"
#include "support/seeds.hpp"

namespace ndtape::test {
namespace {

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const Op& op : list_ops()) names.emplace_back(op.name());
  return names;
}

std::vector<const Sample*> ordinary_samples(const std::string& op) {
  std::vector<const Sample*> found;
  for (const Sample& sample : samples()) {
    if (sample.op == op && !sample.special) found.push_back(&sample);
  }
  return found;
}

enum class Fault { scale, negate, drop };

/// Spoils an op's own rule for one input, until the scope ends.
class PlantedFault final : private detail::Backward {
 public:
  PlantedFault(const Op& op, int input, Fault fault)
      : op_(const_cast<detail::OpDef&>(definition_of(op))), rule_(op_.gradients), input_(input), fault_(fault) {
    active_ = this;
    op_.gradients = [](const detail::OpDef& self, Backward& pass, const void* params) {
      active_->pass_ = &pass;
      active_->rule_(self, *active_, params);
    };
  }
  ~PlantedFault() { op_.gradients = rule_; }

 private:
  int num_inputs() const override { return pass_->num_inputs(); }
  int num_outputs() const override { return pass_->num_outputs(); }
  int num_intermediates() const override { return pass_->num_intermediates(); }
  bool needs(int input) const override { return pass_->needs(input); }
  const NDArray& input(int index) const override { return pass_->input(index); }
  const NDArray& output(int index) const override { return pass_->output(index); }
  detail::Layout layout(int input) const override { return pass_->layout(input); }
  const NDArray& upstream(int output) const override { return pass_->upstream(output); }

  NDArray take_upstream() override { return pass_->take_upstream(); }
  void add_gradients_of(detail::ArraysFunction equivalent) override { detail::add_gradients_of(*this, equivalent); }
  void add_sparse(int input, detail::FunctionRef<void(const NDArray&)> add_in_place) override {
    const NDArray gradient = zeros(layout(input).shape, upstream(0).dtype());
    add_in_place(gradient);
    add(input, gradient);
  }

  void add(int input, NDArray gradient) override {
    if (input == input_ && gradient.defined() && gradient.size() > 0) {
      gradient = gradient * (fault_ == Fault::scale ? 1.001 : fault_ == Fault::negate ? -1.0 : 1.0);
      if (fault_ == Fault::drop) flatten(gradient)(argmax(abs(gradient)).item<std::int64_t>()) = 0;
    }
    pass_->add(input, std::move(gradient));
  }

  static inline PlantedFault* active_ = nullptr;
  detail::OpDef& op_;
  decltype(detail::OpDef::gradients) rule_;
  int input_;
  Fault fault_;
  Backward* pass_ = nullptr;
};

class Sweep : public ::testing::TestWithParam<std::string> {
 protected:
  const Op& op = find_op(GetParam());
  const std::vector<const Sample*> rows = ordinary_samples(GetParam());
};

TEST_P(Sweep, PassesValidation) {
  ASSERT_FALSE(rows.empty()) << "add an ordinary sample to scripts/op_samples/";
  for (const Sample* sample : rows) {
    // stop_gradient is wrong by design, and the conventions at kinks have no derivative.
    const int order = op.name() == "stop_gradient" ? 0 : sample->kinked ? 1 : 2;
    EXPECT_THAT(
        testing::validate_op(op, sample->inputs, {.attrs = sample->attrs, .expected = sample->outputs, .order = order}),
        testing::Passes())
        << sample->label;
    for (std::uint64_t seed = 1; seed < seed_count(); ++seed) {
      random::Generator generator(seed);
      EXPECT_THAT(
          testing::validate_op(op, sample->redraw(generator), {.attrs = sample->attrs, .order = order, .seed = seed}),
          testing::Passes())
          << "false alarm at seed " << seed << ", " << sample->label;
    }
  }
}

TEST_P(Sweep, RunsInASavedAndReloadedGraph) {
  for (const Sample& sample : samples()) {
    if (sample.op != GetParam()) continue;
    // Every size is free, so the graph has only the op's own rule to go by.
    Graph graph;
    NamedArrays feeds, expected;
    std::vector<NDArray> inputs;
    for (const NDArray& x : sample.inputs) {
      const Variable input = graph.placeholder("", Shape::filled(x.rank(), -1), x.dtype());
      feeds.emplace(input.name(), x);
      inputs.push_back(input);
    }
    const std::vector<NDArray> eager = op.run(sample.inputs, sample.attrs);
    for (const NDArray& y : op.run(inputs, sample.attrs)) {
      const std::size_t place = expected.size();
      expected.emplace(graph.name(fmt::format("y{}", place), y).name(), eager[place]);
    }
    const int order = sample.special || op.name() == "stop_gradient" ? 0 : 1;
    EXPECT_THAT(testing::validate_graph(graph, feeds, {.expected = expected, .tolerance = {0, 0}, .order = order}),
                testing::Passes())
        << sample.label;
  }
}

TEST_P(Sweep, HasAForwardRuleThatIsTheAdjointOfItsGradient) {
  random::Generator generator(2);
  const auto noise_like = [&](const NDArray& x) {
    return detail::is_inexact(x.dtype()) ? generator.normal(x.shape(), x.dtype()) : NDArray();
  };
  const auto inner = [](const NDArray& a, const NDArray& b) { return sum(real(conj(a) * b)).item<double>(); };
  for (const Sample* sample : rows) {
    std::vector<NDArray> tangents;
    for (const NDArray& x : sample->inputs) tangents.push_back(noise_like(x));
    if (std::ranges::none_of(tangents, &NDArray::defined)) continue;
    for (std::size_t output = 0; output < sample->outputs.size(); ++output) {
      const NDArray upstream = noise_like(sample->outputs[output]);
      if (!upstream.defined()) continue;
      const auto f = [&](const std::vector<NDArray>& x) { return op.run(x, sample->attrs)[output]; };
      const std::vector<NDArray> gradients = vjp(f, sample->inputs, upstream).derivative;
      double expected = 0;
      for (std::size_t i = 0; i < tangents.size(); ++i)
        expected += tangents[i].defined() ? inner(gradients[i], tangents[i]) : 0;
      const double tolerance = std::sqrt(detail::epsilon(upstream.dtype())) * (1 + std::abs(expected));
      EXPECT_NEAR(inner(upstream, jvp(f, sample->inputs, tangents).derivative), expected, tolerance) << sample->label;
    }
  }
}

TEST_P(Sweep, IsBatchedAsALoopWouldRunIt) {
  random::Generator generator(3);
  for (const Sample* sample : rows) {
    const std::vector<NDArray> other = sample->redraw(generator);
    const std::size_t count = other.size();
    // Each input alone, and then all of them.
    for (std::size_t mapped = 0; count > 0 && mapped <= count; ++mapped) {
      std::vector<NDArray> second = sample->inputs, batch = second;
      VmapOptions options{std::vector<std::optional<int>>(count)};
      for (std::size_t i = 0; i < count; ++i) {
        if (mapped != count && mapped != i) continue;
        second[i] = other[i];
        batch[i] = stack({batch[i], other[i], batch[i]});
        options.axes[i] = 0;
      }
      const auto f = [&](const std::vector<NDArray>& x) { return op.run(x, sample->attrs); };
      std::vector<NDArray> ones, twos, found;
      if (error_of([&] { twos = f(second); }) != "no error") continue;
      ones = f(sample->inputs);
      if (const std::string error = error_of([&] { found = vmap(f, options)(batch); }); error != "no error") {
        // Sizes, and lists, cannot differ between examples.
        const bool maps_integers = std::ranges::any_of(options.axes, [&](const auto& axis) {
          return axis && !detail::is_inexact(batch[&axis - options.axes.data()].dtype());
        });
        EXPECT_TRUE(sample->sized_by_data ||
                    (maps_integers && definition_of(op).form == detail::OpDef::Form::composite) ||
                    op.name().starts_with("list_"))
            << sample->label << ": " << error;
        EXPECT_THAT(error, ::testing::HasSubstr("vmap")) << sample->label;
        continue;
      }
      for (std::size_t i = 0; i < ones.size(); ++i)
        EXPECT_THAT(found[i], testing::AllClose(stack({ones[i], twos[i], ones[i]})))
            << sample->label << ", input " << mapped;
    }
  }
}

TEST(SweepGradients, MatchPyTorch) {
  int compared = 0;
  for (const Sample& sample : samples()) {
    if (sample.gradients.empty()) continue;
    const std::vector<NDArray> found = find_op(sample.op).backward(sample.inputs, sample.upstream, sample.attrs);
    for (std::size_t i = 0; i < found.size(); ++i) {
      ASSERT_EQ(found[i].defined(), sample.gradients[i].defined()) << sample.label;
      if (!found[i].defined()) continue;
      EXPECT_THAT(found[i], testing::AllClose(sample.gradients[i], {.rtol = 1e-10, .atol = 1e-12}))
          << sample.label << ", input " << i;
      ++compared;
    }
  }
  EXPECT_GT(compared, 0);
}

/// For each input of an op, a sample in which its gradient is not zero.
std::map<int, const Sample*> telling_samples(const Op& op) {
  std::map<int, const Sample*> found;
  for (const Sample* sample : ordinary_samples(std::string(op.name()))) {
    if (sample->kinked) continue;
    std::vector<NDArray> upstream;
    for (const NDArray& y : sample->outputs) {
      upstream.push_back(
          random::Generator(1).normal(y.shape(), is_complex(y.dtype()) ? DType::complex128 : DType::float64));
    }
    const std::vector<NDArray> gradients = op.backward(sample->inputs, upstream, sample->attrs);
    for (int i = 0; i < std::ssize(gradients); ++i) {
      if (gradients[i].defined() && any(abs(gradients[i]) > 1e-3)) found.emplace(i, sample);
    }
  }
  return found;
}

TEST(SweepFaults, AreCaughtAndBlamedOnTheirOp) {
  int rules = 0, planted = 0;
  for (const Op& op : list_ops()) {
    // Views and composite ops have no rule of their own, and flat ones none at all.
    if (definition_of(op).gradients == nullptr) continue;
    ++rules;
    const std::map<int, const Sample*> telling = telling_samples(op);
    EXPECT_FALSE(telling.empty()) << op.name() << " has no sample with a gradient";
    for (const auto& [input, sample] : telling) {
      // Ops with sound rules stand before and after it, for the blame to be got wrong.
      const auto pass_on = [&](std::vector<NDArray> arrays) {
        for (NDArray& x : arrays) x = !detail::is_inexact(x.dtype()) ? x : op.name() == "add" ? x - 0 : x + 0;
        return arrays;
      };
      const auto f = [&, &sample = sample](const std::vector<NDArray>& x) {
        return pass_on(op.run(pass_on(x), sample->attrs));
      };
      for (const Fault fault : {Fault::scale, Fault::negate, Fault::drop}) {
        const PlantedFault planted_fault(op, input, fault);
        const GradCheck report = check_gradients(f, sample->inputs);
        EXPECT_FALSE(report.ok()) << sample->label;
        EXPECT_THAT(to_string(report), ::testing::ContainsRegex(fmt::format(
                                           "culprit  {} \\(op [0-9]+ of [0-9]+\\), input {}:", op.name(), input)))
            << sample->label;
        ++planted;
      }
    }
  }
  fmt::print("{} faults planted in the rules of {} ops\n", planted, rules);
}

INSTANTIATE_TEST_SUITE_P(Ops, Sweep, ::testing::ValuesIn(op_names()), [](const auto& which) { return which.param; });

}  // namespace
}  // namespace ndtape::test
