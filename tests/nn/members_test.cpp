#include <memory>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

nn::Linear times(double factor) { return nn::Linear(full({1, 1}, factor)); }

double listed(const nn::Module& layer, const std::string& name) { return layer.state().at(name).item<double>(); }

struct Model : nn::Layer<Model> {
  Model() {
    for (int i = 0; i < 3; ++i) blocks.push_back(child(fmt::format("blocks.{}", i), times(1)));
    late = child("late", times(1));
    child("existing", existing);
  }
  NDArray forward(const NDArray& x) const { return existing(late(blocks[1](head(x * gain)))); }

  NDArray gain = parameter("gain", ones({1}, DType::float64));
  NDArray count = buffer("count", scalar(0.0));
  nn::Linear head = child("head", times(1)), late = times(0), existing = times(1);
  std::vector<nn::Linear> blocks;
};

struct Outer : nn::Layer<Outer> {
  Model inner = child("inner", Model());
  NDArray forward(const NDArray& x) const { return inner(x); }
};

void assign_all(Model& model, double value) {
  model.gain = full({1}, value);
  model.count = scalar(value);
  for (nn::Linear* layer : {&model.head, &model.late, &model.existing, &model.blocks[1]}) *layer = times(value);
}

void expect_all(const nn::Module& layer, double value, const std::string& prefix = "") {
  for (const char* name : {"gain", "count", "head.weight", "late.weight", "existing.weight", "blocks.1.weight"})
    EXPECT_EQ(listed(layer, prefix + name), value) << name;
  EXPECT_EQ(layer.parameters().size(), 7);
}

TEST(Layer, ListsAndTrainsMembersThatAreAssignedAnew) {
  Outer outer;
  assign_all(outer.inner, 2);
  expect_all(outer, 2, "inner.");
  optim::SGD(outer.parameters(), {.learning_rate = 0.0625}).minimize([&] { return outer(array({1.0})); });
  EXPECT_THAT(outer(array({1.0})), Are({1}));
  outer.eval();
  EXPECT_FALSE(outer.inner.blocks[1].training());
  outer.inner = Model();
  assign_all(outer.inner, 3);
  expect_all(outer, 3, "inner.");
}

TEST(Layer, AndEachOfItsCopiesListTheirOwnMembers) {
  Model first;
  assign_all(first, 2);
  Model second = first, third;
  third = first;
  const nn::Sequential wrapped{first};
  assign_all(second, 3);
  assign_all(third, 4);
  expect_all(first, 2);
  assign_all(first, 5);
  expect_all(second, 3);
  expect_all(third, 4);
  expect_all(wrapped, 2, "0.");
  EXPECT_THAT(wrapped(array({1.0})), Are({32}));
}

TEST(Layer, FollowsItsMembersThroughMovesAndSwaps) {
  auto source = std::make_unique<Model>();
  Model moved = std::move(*source);
  assign_all(moved, 2);
  expect_all(moved, 2);
  source.reset();
  std::vector<Model> models(1);
  for (int i = 0; i < 4; ++i) models.push_back(moved);
  assign_all(models[1], 3);
  std::swap(models[1], moved);
  expect_all(moved, 3);
  expect_all(models[1], 2);
  moved.head = times(4);
  std::swap(moved.head, moved.blocks[1]);
  EXPECT_EQ(listed(moved, "head.weight"), 3);
  EXPECT_EQ(listed(moved, "blocks.1.weight"), 4);
}

TEST(Layer, IsNotChangedByALocalHandleThatIsAssignedAnew) {
  Outer outer;
  assign_all(outer.inner, 2);
  nn::Linear head = outer.inner.head, block = outer.inner.blocks[1];
  Model inner = outer.inner;
  head = block = times(7);
  assign_all(inner, 7);
  expect_all(outer, 2, "inner.");
  std::swap(head, outer.inner.head);
  head = times(9);
  EXPECT_EQ(listed(outer, "inner.head.weight"), 7);
}

TEST(Layer, RefusesToListWhatItNoLongerHolds) {
  Model model;
  model.blocks = std::vector{times(2), times(2), times(2)};
  EXPECT_THAT(error_of([&] { model.parameters(); }), Says("Layer", "child \"blocks.0\""));
  struct Stack : nn::Layer<Stack> {
    Stack() { weights.push_back(parameter("w", ones({1}))); }
    std::vector<NDArray> weights;
  } stack;
  EXPECT_EQ(stack.parameters().size(), 1);
  stack.weights[0] = zeros({1});
  EXPECT_THAT(error_of([&] { stack.state(); }), Says("Layer", "parameter \"w\""));
}

TEST(LoadState, ReadsItsOwnArraysBeforeItWritesAny) {
  Model model;
  model.head = times(2);
  model.late = times(3);
  model.load_state({{"head.weight", model.late.weight()}, {"late.weight", model.head.weight()}}, {.strict = false});
  EXPECT_THAT(model.head.weight(), Are({3}));
  EXPECT_THAT(model.late.weight(), Are({2}));
  EXPECT_THAT(error_of([&] {
                model.load_state({{"module.gain", ones({1})}}, {.strict = false});
              }),
              Says("load_state", "no name matches"));
}

}  // namespace
}  // namespace ndtape::test
