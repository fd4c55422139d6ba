#include "ndtape/ndtape.hpp"
#include "support/random_program.hpp"
#include "support/seeds.hpp"

namespace ndtape::test {
namespace {

TEST(RandomPrograms, HaveTheRightFirstAndSecondGradients) {
  for (std::uint64_t seed = 0; seed < 60 * seed_count(); ++seed) {
    random::Generator generator(seed);
    const auto f = [&](const std::vector<NDArray>& x) { return RandomProgram(seed, x).run(); };
    const GradCheck report =
        check_gradients(f, {generator.normal({3, 4}, DType::float64), generator.normal({3, 4}, DType::float64)},
                        {.order = 2, .max_entries = 30, .seed = seed});
    EXPECT_TRUE(report.ok()) << "false alarm at seed " << seed << '\n' << report;
  }
}

TEST(RandomPrograms, HaveTheSameGradientsByWatchedViewsAsByCopies) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const NDArray memory = random::Generator(seed).normal({9, 7}, DType::float64);
    const std::vector<NDArray> views{memory(range(2, none, -1), range(1, 5)),
                                     transpose(memory(range(4, 8), range(0, 6, 2)))};
    const auto f = [&](const std::vector<NDArray>& x) { return sin(RandomProgram(seed, x).run()); };
    // Whether a reshape copies depends on the strides, so both runs get the same ones.
    const std::vector<NDArray> expected = grad([&](const NDArray& whole) {
      return std::vector{f({whole(range(2, none, -1), range(1, 5)), transpose(whole(range(4, 8), range(0, 6, 2)))})};
    })(std::vector{memory});
    Tape tape;
    tape.watch(views);
    const std::vector<NDArray> found = tape.gradient(f(views), views);
    EXPECT_TRUE(allclose(found[0], expected[0](range(2, none, -1), range(1, 5)))) << seed;
    EXPECT_TRUE(allclose(found[1], transpose(expected[0](range(4, 8), range(0, 6, 2))))) << seed;
  }
}

}  // namespace
}  // namespace ndtape::test
