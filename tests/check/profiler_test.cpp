#include "ndtape/check/profiler.hpp"

#include <algorithm>
#include <chrono>
#include <sstream>
#include <thread>

#include <nlohmann/json.hpp>

#include "check/profiler.hpp"
#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

ProfileRow row_of(const Profiler& profiler, const std::string& op) {
  for (const ProfileRow& row : profiler.rows()) {
    if (row.op == op) return row;
  }
  return {};
}

std::vector<std::string> names_in(const Profiler& profiler) {
  std::vector<std::string> names;
  for (const ProfileRow& row : profiler.rows()) names.push_back(row.op);
  return names;
}

std::vector<std::int64_t> calls_and_bytes(const OpCost& cost) { return {cost.calls, cost.bytes}; }

nlohmann::json trace_of(const Profiler& profiler) {
  std::ostringstream stream;
  save_trace(stream, profiler);
  return nlohmann::json::parse(stream.str());
}

TEST(Profiler, CountsCallsAndBytesForwardAndBackward) {
  const NDArray x = counting({2, 3}), w = counting({4, 3});
  const Profiler profiler;
  Tape tape;
  tape.watch({x, w});
  tape.gradient(sum(sin(linear(x, w))), {x, w});
  EXPECT_THAT(calls_and_bytes(row_of(profiler, "matmul").forward), ElementsAre(1, 8 * 8));
  EXPECT_THAT(calls_and_bytes(row_of(profiler, "matmul").backward), ElementsAre(1, (6 + 12) * 8));
  EXPECT_THAT(calls_and_bytes(row_of(profiler, "sin").backward), ElementsAre(1, 8 * 8));
  EXPECT_THAT(calls_and_bytes(row_of(profiler, "linear").forward), ElementsAre(1, 0));
  EXPECT_EQ(row_of(profiler, "cos").forward.calls, 0) << "it belongs to the gradient of sin";
}

TEST(Profiler, CountsAWriteOnceAndAFailedOpNever) {
  const NDArray x = counting({3}), longer = counting({4});
  const Profiler profiler;
  x += x;
  EXPECT_THROW(x * longer, Error);
  EXPECT_THAT(names_in(profiler), ElementsAre("add"));
  // The cast makes dispatch give up its first, direct attempt.
  x.astype(DType::float32) += x;
  EXPECT_EQ(row_of(profiler, "add").forward.calls, 2);
}

TEST(Profiler, CountsNoTimeTwiceAndSortsByIt) {
  const auto nap = [](const NDArray& x) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    return x * 2;
  };
  const CustomOp slow =
      custom_op("slow", nap, [&](const NDArray& g, const NDArray&, const NDArray&) { return nap(g); });
  const NDArray x = counting({200, 200}), labels = arange(200);
  const auto start = std::chrono::steady_clock::now();
  const Profiler profiler;
  grad([&](const NDArray& a) { return loss::cross_entropy(linear(slow(a), x), labels); })(x);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  std::vector<double> seconds;
  double total = 0;
  for (const ProfileRow& row : profiler.rows())
    total += seconds.emplace_back(row.forward.seconds + row.backward.seconds);
  EXPECT_LE(total, elapsed.count());
  EXPECT_TRUE(std::is_sorted(seconds.rbegin(), seconds.rend()));
  EXPECT_GT(seconds.back(), 0);
  EXPECT_GE(row_of(profiler, "slow").forward.seconds, 0.002);
  EXPECT_GE(row_of(profiler, "slow").backward.seconds, 0.002);
  EXPECT_EQ(row_of(profiler, "multiply").forward.calls, 0);
}

TEST(Profiler, StopsResetsAndNests) {
  const NDArray x = counting({3});
  Profiler outer;
  exp(x);
  Profiler inner;
  sin(x);
  outer.stop();
  cos(x);
  EXPECT_THAT(names_in(outer), UnorderedElementsAre("exp", "sin"));
  EXPECT_THAT(names_in(inner), UnorderedElementsAre("sin", "cos"));
  inner.reset();
  tanh(x);
  EXPECT_THAT(names_in(inner), ElementsAre("tanh"));
}

TEST(Profiler, BelongsToItsThread) {
  const NDArray x = counting({3});
  std::ostringstream log;
  auto profiler = std::make_unique<Profiler>(ProfilerOptions{.log = &log});
  std::thread([&] {
    exp(x);
    EXPECT_THAT(error_of([&] { profiler->stop(); }), Says("Profiler::stop", "thread"));
  }).join();
  EXPECT_THAT(names_in(*profiler), ElementsAre());
  EXPECT_EQ(log.str(), "");
  profiler->stop();
  std::thread([&] { profiler.reset(); }).join();
}

TEST(Profiler, PrintsATableAndALiveLog) {
  const NDArray a = counting({2, 3}), b = counting({3, 4});
  std::ostringstream log, table;
  const Profiler profiler({.log = &log});
  Tape tape;
  tape.watch(a);
  const NDArray product = matmul(a, b);
  EXPECT_THAT(log.str(), testing::EndsWith(" us  forward   matmul float64 [2, 3], float64 [3, 4] -> float64 [2, 4]\n"));
  tape.gradient(product, a);
  EXPECT_THAT(log.str(), HasSubstr(" us  backward  matmul -> float64 [2, 3]\n"));
  table << profiler;
  EXPECT_EQ(table.str(), fmt::format("{}", profiler));
  EXPECT_THAT(table.str(), AllOf(ContainsRegex("\nmatmul +[0-9.]+% +1 +[0-9.]+ +64 +1 +[0-9.]+ +48\n"),
                                 ContainsRegex("\ntotal +100.0%")));
}

TEST(Profiler, GoesOnWhenItsLogThrows) {
  std::ofstream closed;
  closed.exceptions(std::ios::badbit);
  const Profiler profiler({.log = &closed});
  EXPECT_THAT(sum(counting({3})), Are({3}));
  EXPECT_EQ(row_of(profiler, "sum").forward.calls, 1);
  EXPECT_TRUE(closed.bad());
}

TEST(Profiler, KeepsNothingForEachCall) {
  const NDArray x = counting({1});
  const Profiler profiler;
  for (int i = 0; i < 100; ++i) custom_op("fresh", [](const NDArray& a) { return a + 1; })(x);
  EXPECT_THAT(names_in(profiler), ElementsAre("fresh"));
  EXPECT_EQ(profile_of(profiler).events.capacity(), 0);
}

TEST(Trace, NestsPartsWithinTheirOpAndStopsAtItsCap) {
  const NDArray x = counting({2, 2});
  const Profiler profiler({.trace_events = 3});
  linear(x, x);
  exp(x);
  const nlohmann::json trace = trace_of(profiler);
  ASSERT_EQ(trace["traceEvents"].size(), 3);
  EXPECT_EQ(trace["otherData"]["dropped_events"], 1);
  const nlohmann::json &part = trace["traceEvents"][1], &whole = trace["traceEvents"][2];
  EXPECT_EQ(part["name"], "matmul");
  EXPECT_EQ(whole["name"], "linear");
  EXPECT_EQ(whole["ph"], "X");
  EXPECT_EQ(whole["cat"], "forward");
  EXPECT_EQ(whole["args"]["arrays"], "float64 [2, 2], float64 [2, 2] -> float64 [2, 2]");
  const auto end_of = [](const nlohmann::json& event) {
    return event["ts"].get<double>() + event["dur"].get<double>();
  };
  EXPECT_LE(whole["ts"], part["ts"]);
  EXPECT_GE(end_of(whole), end_of(part));
  EXPECT_EQ(row_of(profiler, "exp").forward.calls, 1);
}

TEST(Trace, KeepsAnyOpNameAsText) {
  const NDArray x = counting({1});
  const Profiler profiler({.trace_events = 10});
  const std::string awkward = "a\"},{\\\n\x01 é";
  for (const std::string& name : {awkward, std::string("latin \xE9")})
    custom_op(name, [](const NDArray& a) { return a + 1; })(x);
  const nlohmann::json events = trace_of(profiler)["traceEvents"];
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0]["name"], awkward);
  EXPECT_EQ(events[1]["name"], "latin \uFFFD");
}

TEST(Trace, SavesAFileOrLeavesTheOldOne) {
  const TemporaryFolder folder;
  const auto path = folder.write("trace.json", "old");
  EXPECT_THAT(error_of([&] { save_trace(path, Profiler()); }), Says("save_trace", "trace_events"));
  EXPECT_EQ(folder.read("trace.json"), "old");
  const Profiler profiler({.trace_events = 1});
  save_trace(path, profiler);
  EXPECT_EQ(nlohmann::json::parse(folder.read("trace.json"))["traceEvents"], nlohmann::json::array());
  EXPECT_THAT(error_of([&] { save_trace(folder / "missing/trace.json", profiler); }), Says("save_trace", "missing"));
  std::ofstream closed;
  EXPECT_THAT(error_of([&] { save_trace(closed, profiler); }), Says("save_trace", "stream"));
}

}  // namespace
}  // namespace ndtape::test
