#include "ndtape/core/workspace.hpp"

#include <future>
#include <memory>
#include <sstream>
#include <thread>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// A scope that can be ended at any time, and anywhere.
struct HeldScope {
  explicit HeldScope(Workspace& workspace) : scope(workspace.open()) {}
  Workspace::Scope scope;
};

NDArray leaked_from(Workspace& workspace) {
  const auto scope = workspace.open();
  return counting({2, 2});
}

TEST(Workspace, CountsGenerationsAndBytes) {
  Workspace workspace("batch", {.initial_bytes = 1 << 20});
  EXPECT_EQ(workspace.name(), "batch");
  EXPECT_EQ(workspace.generation(), 0);
  for (int generation = 1; generation <= 3; ++generation) {
    const auto scope = workspace.open();
    EXPECT_EQ(workspace.generation(), generation);
    EXPECT_EQ(workspace.bytes_in_use(), 0);
    const NDArray x = ones({1024});
    EXPECT_THAT(sum(x + x), Are({2048}));
    EXPECT_EQ(workspace.bytes_in_use(), 4096);
    EXPECT_EQ(workspace.capacity(), 1 << 20);
  }
}

TEST(Workspace, RefusesEveryUseOfAStaleArrayByName) {
  Workspace workspace("batch");
  NDArray x = leaked_from(workspace);
  const NDArray good = counting({2, 2});
  const CustomOp twice = custom_op("twice", [](const NDArray& a) { return a * 2; });
  std::ostringstream file;
  const TemporaryFolder folder;
  const std::vector<std::function<void()>> uses = {
      [&] { exp(x); },
      [&] { good + x; },
      [&] { x * 2; },
      [&] { transpose(x); },
      [&] { x(0); },
      [&] { linear(good, x); },
      [&] {
        concat({good, good, good, good, x});
      },
      [&] { split(x, 2); },
      [&] { twice(x); },
      [&] { x.copy(); },
      [&] { x.contiguous(); },
      [&] { x.copy_out_of_workspace(); },
      [&] { x.copy_to_parent_scope(); },
      [&] { x += 1; },
      [&] { good += x; },
      [&] { x.assign(0); },
      [&] { good.assign(x); },
      [&] { tanh(in_place(x)); },
      [&] { x.at<double>(0, 0); },
      [&] { x.to_vector<double>(); },
      [&] { x.data<double>(); },
      [&] { x.accessor<const double, 2>(); },
      [&] { save_npy(file, x); },
      [&] {
        save_npz(folder / "x.npz", {{"x", x}});
      },
      [&] {
        save_safetensors(folder / "x.safetensors", {{"x", x}});
      },
      [&] { Graph().variable("x", x); },
      [&] { Tape().watch(x); },
      [&] { Tape().gradient(good, x); },
      [&] { grad([](const NDArray& a) { return sum(a); })(x); },
      [&] { optim::SGD({x}); },
      [&] { optim::SGD({good}).step({x}); },
      [&] {
        Tape tape;
        tape.watch(good);
        tape.gradient(good, good, x);
      },
  };
  const auto expect_refusals = [&](const char* why) {
    EXPECT_TRUE(x.is_stale());
    EXPECT_EQ(x.workspace_name(), "batch");
    EXPECT_THAT(to_string(x), AllOf(HasSubstr("stale (float64 [2, 2])"), HasSubstr("\"batch\"")));
    for (std::size_t i = 0; i < uses.size(); ++i) {
      EXPECT_THAT(error_of(uses[i]), AllOf(HasSubstr("generation 1 of the workspace \"batch\""), HasSubstr(why))) << i;
    }
  };
  expect_refusals("closed");
  {
    const auto later = workspace.open();
    expect_refusals("closed");
  }
  {
    Workspace gone("batch");
    x = leaked_from(gone);
  }
  expect_refusals("destroyed");
  EXPECT_THAT(good, Are({0, 1, 2, 3}));
  EXPECT_EQ(file.str(), "");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Workspace, RefusesABackwardPassThatSavedAStaleArray) {
  Workspace workspace("batch");
  const NDArray x = counting({2});
  Tape tape;
  tape.watch(x);
  NDArray y;
  {
    const auto scope = workspace.open();
    y = exp(x).copy_out_of_workspace();
  }
  EXPECT_THAT(error_of([&] { tape.gradient(y, x); }), Says("exp", "\"batch\""));
}

TEST(Workspace, RefusesACustomOpThatReturnsAStaleArray) {
  Workspace workspace("inner");
  const CustomOp leaky = custom_op("leaky", [&](const NDArray&) { return leaked_from(workspace); });
  EXPECT_THAT(error_of([&] { leaky(ones({1})); }), Says("leaky", "\"inner\""));
}

TEST(Workspace, CopiesOutAndToTheParentScopeWithGradients) {
  Workspace outer("outer"), inner("inner");
  const NDArray x = counting({3});
  Tape tape;
  tape.watch(x);
  NDArray y;
  {
    const auto outer_scope = outer.open();
    {
      const auto inner_scope = inner.open();
      y = (x * x * 3).copy_to_parent_scope();
      EXPECT_EQ(y.workspace_name(), "outer");
      EXPECT_EQ(y.copy_to_parent_scope().workspace_name(), "");
      EXPECT_EQ((y + 1).workspace_name(), "inner");
    }
    y = y.copy_out_of_workspace();
  }
  EXPECT_THAT(y, Are({0, 3, 12}));
  EXPECT_THAT(tape.gradient(y, x), Are({0, 6, 12}));
}

TEST(Workspace, LeavesWhatATapeSetsAsideOutside) {
  Workspace workspace("batch");
  const NDArray x = counting({3}), factor = counting({3});
  Tape tape;
  tape.watch(x);
  const NDArray y = x * factor;
  {
    const auto scope = workspace.open();
    factor.assign(7);
  }
  EXPECT_THAT(tape.gradient(y, x), Are({0, 1, 2}));
}

TEST(Workspace, LendsABufferOnlyToAResultThatLivesInTheSamePlace) {
  Workspace workspace("batch");
  NDArray plain = ones({4});
  const auto scope = workspace.open();
  NDArray x = exp(std::move(plain));
  EXPECT_EQ(x.workspace_name(), "batch");
  const void* memory = x.data<const float>();
  x = exp(std::move(x));
  EXPECT_EQ(x.data<const float>(), memory);
  const OutsideWorkspaces outside;
  EXPECT_EQ(exp(std::move(x)).workspace_name(), "");
}

TEST(OutsideWorkspaces, HidesOpenScopesAndNotLaterOnes) {
  Workspace outer("outer"), inner("inner");
  const auto scope = outer.open();
  {
    const OutsideWorkspaces outside;
    EXPECT_EQ(ones({1}).workspace_name(), "");
    {
      const auto later = inner.open();
      EXPECT_EQ(ones({1}).workspace_name(), "inner");
      EXPECT_EQ(ones({1}).copy_to_parent_scope().workspace_name(), "");
    }
    EXPECT_EQ(ones({1}).workspace_name(), "");
  }
  EXPECT_EQ(ones({1}).workspace_name(), "outer");
}

TEST(Workspace, LeavesOptimiserAndGeneratorStateOutside) {
  Workspace workspace("batch");
  const NDArray w = zeros({1}, DType::float64);
  std::optional<optim::Adam> adam;
  std::optional<random::Generator> generator, copy;
  for (int step = 0; step < 3; ++step) {
    const auto scope = workspace.open();
    if (step == 0) {
      adam.emplace(std::vector{w}, optim::AdamOptions{.learning_rate = 0.5});
      copy.emplace(generator.emplace(7));
    }
    adam->minimize([&] { return sum(w); });
    EXPECT_EQ(values(generator->uniform({2})), values(copy->uniform({2})));
    EXPECT_EQ(random::uniform({2}).workspace_name(), "batch");
  }
  // Under a constant gradient, each step of Adam is the learning rate.
  EXPECT_THAT(w, AreNear({-1.5}, 1e-6));
}

TEST(Workspace, RefusesBadOptionsAndASecondScope) {
  EXPECT_THAT(error_of([] { Workspace(""); }), Says("Workspace", "empty"));
  EXPECT_THAT(error_of([] { Workspace("a", {.initial_bytes = 2, .limit_bytes = 1}); }), Says("Workspace", "limit"));
  EXPECT_THAT(error_of([] { Workspace("a", {.initial_bytes = SIZE_MAX}); }), Says("Workspace", "cannot allocate"));
  Workspace workspace("batch");
  const auto scope = workspace.open();
  const auto open_again = [&] { return error_of([&] { const auto second = workspace.open(); }); };
  EXPECT_EQ(open_again(), "Workspace::open: the workspace \"batch\" is already open");
  EXPECT_THAT(std::async(std::launch::async, open_again).get(), Says("Workspace::open", "another thread"));
  EXPECT_EQ(workspace.generation(), 1);
}

TEST(Workspace, RefusesAnArrayPastItsLimitAndGoesOn) {
  Workspace workspace("small", {.limit_bytes = 4096});
  const auto scope = workspace.open();
  NDArray all_of_it = ones({1024});
  EXPECT_THAT(error_of([] { ones({1}); }), Says("ones", "\"small\""));
  all_of_it = {};
  EXPECT_THAT(ones({1}), Are({1}));
  EXPECT_EQ(workspace.capacity(), 4096);
}

TEST(Workspace, SurvivesScopesThatCloseOutOfOrder) {
  Workspace outer("outer"), inner("inner");
  auto first = std::make_unique<HeldScope>(outer);
  const NDArray a = ones({2});
  auto second = std::make_unique<HeldScope>(inner);
  first.reset();
  const NDArray b = ones({2});
  EXPECT_TRUE(a.is_stale());
  EXPECT_EQ(b.workspace_name(), "inner");
  EXPECT_EQ(b.copy_to_parent_scope().workspace_name(), "");
  second.reset();
  EXPECT_EQ(ones({2}).workspace_name(), "");
}

TEST(Workspace, SurvivesBeingDestroyedWhileOpenOnAnyThread) {
  for (const std::launch where : {std::launch::deferred, std::launch::async}) {
    Workspace outer("outer");
    const auto outer_scope = outer.open();
    auto inner = std::make_unique<Workspace>("inner");
    const auto scope = inner->open();
    const NDArray x = ones({2});
    std::async(where, [&] { inner.reset(); }).get();
    EXPECT_THAT(error_of([&] { sum(x); }), Says("sum", "\"inner\", which has been destroyed"));
    EXPECT_EQ(ones({2}).workspace_name(), "outer");
  }
}

TEST(Workspace, SurvivesAScopeThatEndsElsewhereOrOutlivesItsThread) {
  Workspace workspace("batch");
  auto held = std::make_unique<HeldScope>(workspace);
  NDArray x = ones({2});
  std::thread([&] { held.reset(); }).join();
  EXPECT_TRUE(x.is_stale());
  EXPECT_EQ(ones({2}).workspace_name(), "");

  std::thread([&] {
    held = std::make_unique<HeldScope>(workspace);
    x = ones({2});
  }).join();
  EXPECT_TRUE(x.is_stale());
  const auto scope = workspace.open();
  x = ones({2});
  held.reset();
  EXPECT_THAT(x, Are({1, 1}));
}

TEST(Workspace, LetsOtherThreadsReadAndDropItsArrays) {
  auto workspace = std::make_unique<Workspace>("batch");
  std::vector<std::future<void>> drops;
  for (int step = 0; step < 50; ++step) {
    const auto scope = workspace->open();
    const NDArray x = counting({4});
    const NDArray total = std::async(std::launch::async, [&] { return sum(x); }).get();
    EXPECT_EQ(total.workspace_name(), "");
    EXPECT_THAT(total, Are({6}));
    drops.push_back(
        std::async(std::launch::async, [arrays = std::vector{x + 1, x + 2, x}]() mutable { arrays.clear(); }));
  }
  workspace.reset();
}

TEST(Workspace, LeavesAnAccessorItsMemory) {
  Workspace workspace("batch");
  auto held = std::make_unique<HeldScope>(workspace);
  const auto elements = counting({4}).accessor<double, 1>();
  EXPECT_THAT(zeros({4}, DType::float64), Are({0, 0, 0, 0}));
  held.reset();
  const auto scope = workspace.open();
  const NDArray later = zeros({4}, DType::float64);
  EXPECT_EQ(elements(3), 3);
  elements(0) = 9;
  EXPECT_THAT(later, Are({0, 0, 0, 0}));
}

TEST(Workspace, StaysBoundedWhenSizesVary) {
  constexpr std::int64_t most = 100'000;
  Workspace workspace("batch");
  std::vector<NDArray> leaked;
  for (std::int64_t step = 1; step <= 500; ++step) {
    const auto scope = workspace.open();
    const std::int64_t size = step * 7919 % most + 1;
    const NDArray a = ones({size}), b = full({most + 1 - size}, 2.0F);
    ASSERT_THAT(sum(a) + sum(b), Are({static_cast<double>(2 * (most + 1) - size)}));
    ASSERT_LE(workspace.capacity(), 4 * most * sizeof(float));
    leaked.push_back(a);
  }
}

TEST(Workspace, HoldsAGradientCheckWithoutFilling) {
  Workspace workspace("batch", {.limit_bytes = 64 << 10});
  const auto scope = workspace.open();
  const NDArray x = counting({10, 10}) / 100;
  const std::size_t before = workspace.bytes_in_use();
  const GradCheck report = check_gradients([](const NDArray& a) { return tanh(matmul(a, a)); }, {x});
  EXPECT_TRUE(report.ok()) << report;
  EXPECT_EQ(workspace.bytes_in_use(), before);
}

}  // namespace
}  // namespace ndtape::test
