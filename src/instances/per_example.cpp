// `cond` and `while_loop` where the predicate differs between the examples of a vmap. Both branches run, or the loop
// goes on while any example does, and `where` picks each example's result.

#include <deque>

#include "ndtape/autodiff/batching.hpp"
#include "ndtape/graph/control_flow.hpp"

namespace ndtape::detail {
namespace {

/// While one lives, the thread is in a branch that the examples for which the predicate holds take.
class Among {
 public:
  explicit Among(NDArray predicate) {
    std::vector<std::pair<Batching*, NDArray>> found;
    std::deque<Beneath> beneath;
    for (Interceptor* one = interceptors.top; one != nullptr && is_example(predicate); one = one->next()) {
      if (!one->listening() || !one->conceals(storage(predicate))) continue;
      auto& batching = static_cast<Batching&>(*one);
      const NDArray all = batching.stacked(predicate);
      beneath.emplace_back(batching);
      if (all.size() > 0) found.emplace_back(&batching, where(all, arange(all.size()), argmax(all)));
      predicate = any(all);
    }
    any_ = std::move(predicate);
    levels_.reserve(found.size());
    for (auto& [batching, sources] : found) {
      batching->examples.branches.push_back({{}, std::move(sources)});
      levels_.push_back(&batching->examples);
    }
  }
  ~Among() {
    for (Examples* examples : levels_) examples->branches.pop_back();
  }
  Among(const Among&) = delete;
  Among& operator=(const Among&) = delete;

  bool is_taken() const { return decide(any_); }

 private:
  NDArray any_;
  std::vector<Examples*> levels_;
};

NDArray one_boolean(const NDArray& predicate) {
  require_data(unnamed, predicate, "the condition");
  check_predicate(predicate);
  return reshape(predicate, {});
}

Arrays chosen(std::string_view caller, const NDArray& predicate, const Arrays& first, const Arrays& second) {
  if (first.size() != second.size())
    fail(caller, "under vmap its examples need results alike, not {} arrays and {}", first.size(), second.size());
  Arrays results;
  for (std::size_t i = 0; i < first.size(); ++i) {
    const NDArray &a = first[i], &b = second[i];
    if (ArraySpec(a) != ArraySpec(b)) {
      fail(caller, "under vmap its examples need results alike, not {} {} and {} {}", a.dtype(), a.shape(), b.dtype(),
           b.shape());
    }
    results.push_back(where(predicate, a, b));
  }
  return results;
}

/// One more turn for the examples that go on, which the last of `arrays` says. False where a check finds none.
bool advance(const Loop& loop, Arrays& arrays, bool checks) {
  constexpr std::string_view caller = "while_loop";
  const NDArray going = arrays.back();
  const Arrays state(arrays.begin(), arrays.end() - 1);
  Arrays next;
  {
    const Among among(going);
    if (checks && !among.is_taken()) return false;
    next = call(caller, loop.body, state);
    if (next.size() != state.size())
      fail(caller, "the state has {} arrays, and the body gives {}", state.size(), next.size());
    next.push_back(on_behalf_of(caller, [&] { return one_boolean(call_for_one(caller, loop.condition, next)); }));
  }
  arrays = chosen(caller, going, next, arrays);
  return true;
}

/// The loop as one on whole batches, which a plan can hold as a step.
Arrays loop_on_batches(Batching& batching, const Loop& loop, Arrays arrays) {
  for (NDArray& x : arrays) x = batching.stacked(x);
  const auto any_goes_on = [](const Arrays& all) { return Arrays{any(all.back())}; };
  const auto turn = [&](Arrays all) {
    Batching again(batching.examples);
    for (NDArray& x : all) x = again.example_of(x);
    advance(loop, all, false);
    for (NDArray& x : all) x = again.stacked(x);
    return all;
  };
  {
    const Beneath beneath(batching);
    arrays = run_while(any_goes_on, turn, arrays);
  }
  for (NDArray& x : arrays) x = batching.example_of(x);
  return arrays;
}

}  // namespace

Arrays cond_per_example(const Branches& branches) {
  const NDArray predicate = on_behalf_of("cond", [&] { return one_boolean(branches.predicate); });
  const NDArray opposite = logical_not(predicate);
  std::optional<Arrays> first, second;
  // A recorded body cannot ask whether any example takes a branch.
  const bool runs_both = interceptors.recording_bodies > 0;
  if (const Among among(predicate); runs_both || among.is_taken()) first = branches.if_true();
  if (const Among among(opposite); runs_both || !first || among.is_taken()) second = branches.if_false();
  if (first && second) return chosen("cond", predicate, *first, *second);
  return unshared(first ? std::move(*first) : second.value_or(Arrays()));
}

Arrays loop_per_example(const Loop& loop, const NDArray& predicate) {
  Arrays arrays = loop.state;
  arrays.push_back(on_behalf_of("while_loop", [&] { return one_boolean(predicate); }));
  Interceptor* latest = interceptors.top;
  while (!latest->listening()) latest = latest->next();
  if (is_compiling() && !loop.limited && latest->conceals(storage(predicate))) {
    arrays = loop_on_batches(static_cast<Batching&>(*latest), loop, std::move(arrays));
  } else {
    for (std::int64_t turns = 1; advance(loop, arrays, true); ++turns) {
      if (loop.limited && turns > loop_limit()) on_behalf_of("while_loop", refuse_endless_loop);
    }
  }
  arrays.pop_back();
  return unshared(std::move(arrays));
}

}  // namespace ndtape::detail
