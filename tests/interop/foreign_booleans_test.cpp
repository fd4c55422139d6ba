// Other programs store true as any byte but 0. Each result is held against that of a mask of 0s and 1s.

#include <array>
#include <cstring>
#include <numeric>
#include <sstream>

#include "ndtape/interop/eigen.hpp"
#include "ndtape/interop/span.hpp"
#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using Bytes = std::array<std::uint8_t, 9>;
constexpr Bytes foreign{255, 0, 2, 128, 1, 0, 0, 254, 64};

class ForeignBooleans : public testing::Test {
 protected:
  // The owner writes after the borrow.
  ForeignBooleans() { bytes = foreign; }

  Bytes bytes{};
  const NDArray mask = borrow(reinterpret_cast<bool*>(bytes.data()), {3, 3});
  const std::vector<double> truths{1, 0, 1, 1, 1, 0, 0, 1, 1};
  const NDArray plain = array(truths, {3, 3}, DType::boolean);
};

/// The results down to their bytes, or the error.
std::string outcome(const Op& op, const std::vector<NDArray>& inputs) {
  std::ostringstream text;
  try {
    for (const NDArray& result : op.run(inputs)) {
      // A view of the input shows the owner's bytes.
      const NDArray packed = result.is_contiguous() && !detail::storage(result).exposed ? result : result.copy();
      text.write(detail::raw(packed).bytes(), packed.size() * item_size(packed.dtype()));
    }
  } catch (const Error& error) {
    text << error.what();
  }
  return text.str();
}

TEST_F(ForeignBooleans, AreTrueToEveryOp) {
  const NDArray numbers = counting({3, 3}), other = flip(plain).copy();
  const auto cases = [&](const NDArray& x) {
    return std::vector<std::vector<NDArray>>{{x},
                                             {transpose(x)},
                                             {broadcast_to(x(0), {2, 3})},
                                             {x, other},
                                             {other, flip(x)},
                                             {numbers, x},
                                             {x, numbers, -numbers},
                                             {other, x, x}};
  };
  const auto given = cases(mask), expected = cases(plain);
  for (const Backend backend : {Backend::cpu, Backend::reference}) {
    const BackendScope scope(backend);
    for (const Op& op : list_ops()) {
      for (std::size_t i = 0; i < given.size(); ++i)
        EXPECT_EQ(outcome(op, given[i]), outcome(op, expected[i])) << op.name() << ", case " << i;
    }
  }
  EXPECT_THAT(sum(mask), Are({6}));
  EXPECT_THAT(counting({3, 3})(mask), Are({0, 2, 3, 4, 7, 8}));
  EXPECT_EQ(bytes, foreign);
}

TEST_F(ForeignBooleans, AreTrueToEveryRead) {
  EXPECT_EQ(values(mask), truths);
  EXPECT_EQ(transpose(mask).to_vector<bool>(), transpose(plain).to_vector<bool>());
  EXPECT_EQ(mask.at<int>(0, 2), 1);
  EXPECT_EQ(mask(1, 0).item<double>(), 1);
  EXPECT_EQ(to_string(mask), to_string(plain));
  EXPECT_EQ((int{mask.accessor<const bool, 2>()(0, 2)}), 1);
  EXPECT_EQ(to_eigen<const bool>(mask).cast<int>().sum(), 6);
  const std::span<const bool> span(reinterpret_cast<const bool*>(bytes.data()), 9);
  EXPECT_THAT(sum(array(span)), Are({6}));
  EXPECT_THAT(sum(from_span(span)), Are({6}));
  EXPECT_THAT(error_of([&] { mask.data<bool>(); }), Says("data", "copy() it"));
  EXPECT_THAT(error_of([&] { to_span<const bool>(mask); }), Says("to_span", "copy() it"));
  EXPECT_EQ(bytes, foreign);
}

TEST_F(ForeignBooleans, AreTrueInOurOwnMemoryOnceItIsHandedOut) {
  const NDArray own = zeros({9}, DType::boolean);
  std::memcpy(to_span<bool>(own).data(), foreign.data(), foreign.size());
  EXPECT_THAT(sum(own), Are({6}));
}

TEST_F(ForeignBooleans, AreTrueToRawLoops) {
  const CustomOp count = custom_op(
      "count", [](const NDArray& x) { return scalar(std::accumulate(x.data<bool>(), x.data<bool>() + x.size(), 0.0)); },
      [](const NDArray&, const NDArray&, const NDArray& x) { return zeros_like(x); });
  EXPECT_THAT(count(mask), Are({6}));
}

TEST_F(ForeignBooleans, AreTrueToPlansThatWereMadeOnPlainOnes) {
  const auto f = [](const NDArray& x) {
    return sum(x.astype(DType::float32) * 2 + where(x == logical_not(x), 100, 0));
  };
  const auto by_argument = compile(f);
  const auto by_capture = compile([&](const NDArray& offset) { return f(mask) + offset; });
  Graph graph;
  graph.name("y", f(graph.placeholder("x", {3, 3}, DType::boolean)));
  for (int run = 0; run < 6; ++run) {
    bytes = run < 4 ? Bytes{1, 0, 1, 1, 1, 0, 0, 1, 1} : foreign;
    EXPECT_THAT(by_argument(mask), Are({12})) << run;
    EXPECT_THAT(by_capture(scalar(0.0F)), Are({12})) << run;
    EXPECT_THAT(graph["y"].eval({{"x", mask}}), Are({12})) << run;
  }
}

TEST_F(ForeignBooleans, AWriteChangesOnlyItsOwnElements) {
  mask(array({0}), array({2})) = false;
  mask(2) ^= plain(0);
  EXPECT_EQ(bytes, (Bytes{255, 0, 0, 128, 1, 0, 1, 1, 0}));
  find_op("put").run_into({mask}, {mask, array({true}), array({0}), array({0})}, {{"accumulate", true}});
  EXPECT_THAT(mask, Are({1, 0, 0, 1, 1, 0, 1, 1, 0}));
}

TEST_F(ForeignBooleans, AreSavedAsOnesAndLoadedAsTrue) {
  const TemporaryFolder folder;
  const std::string ones("\1\0\1\1\1\0\0\1\1", 9);
  const auto with_foreign_bytes = [&](const std::string& name) {
    std::string file = folder.read(name);
    EXPECT_THAT(file, testing::EndsWith(ones)) << name;
    std::copy(foreign.begin(), foreign.end(), file.end() - 9);
    return folder.write(name, file);
  };
  save_npy(folder / "x.npy", mask);
  EXPECT_THAT(sum(load_npy(with_foreign_bytes("x.npy"))), Are({6}));
  save_safetensors(folder / "x.safetensors", {{"x", mask}});
  EXPECT_THAT(sum(load_safetensors(with_foreign_bytes("x.safetensors")).at("x")), Are({6}));
  Graph graph;
  graph.name("y", sum(graph.constant("x", mask)));
  graph.save(folder / "x.ndtape");
  EXPECT_THAT(Graph::load(with_foreign_bytes("x.ndtape"))["y"].eval(), Are({6}));
  save_npz(folder / "x.npz", {{"x", mask}});
  EXPECT_THAT(folder.read("x.npz"), testing::HasSubstr(ones));
}

}  // namespace
}  // namespace ndtape::test
