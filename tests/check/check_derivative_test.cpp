#include <array>
#include <cmath>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using Doubles = std::vector<double>;
using Rows = std::vector<Doubles>;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using testing::Passes;

Doubles lorenz(const Doubles& x) { return {10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 3 * x[2]}; }
Rows lorenz_jacobian(const Doubles& x) { return {{-10, 10, 0}, {28 - x[2], -1, -x[0]}, {x[1], x[0], -3}}; }

/// The report on the Lorenz system's Jacobian after a change to it.
GradCheck spoilt(const std::function<void(Rows&)>& spoil, const CheckOptions& options = {}) {
  const auto jacobian = [&](const Doubles& x) {
    Rows rows = lorenz_jacobian(x);
    spoil(rows);
    return rows;
  };
  return check_derivative(lorenz, jacobian, {2, 5, 7}, options);
}

/// The root of r³ + r = a, by bisection.
double root(double a, double tolerance) {
  double low = 0, high = 10;
  while (high - low > tolerance) {
    const double middle = (low + high) / 2;
    (middle * middle * middle + middle > a ? high : low) = middle;
  }
  return low;
}

TEST(CheckDerivative, TakesNumbersListsAndArrays) {
  const auto sine = [](auto x) { return std::sin(x); };
  const auto cosine = [](auto x) { return std::cos(x); };
  EXPECT_THAT(check_derivative(sine, cosine, 0.3), Passes());
  EXPECT_THAT(check_derivative(sine, cosine, 0.3F), Passes());
  EXPECT_THAT(check_derivative(sine, cosine, 2), Passes());
  EXPECT_THAT(check_derivative(sine, sine, 0.3), Not(Passes()));
  EXPECT_THAT(check_derivative(lorenz, lorenz_jacobian, {2, 5, 7}), Passes());

  using Pair = std::array<double, 2>;
  const auto f = [](const Pair& x) { return std::array{x[0] * x[1], x[0], x[1] * 3}; };
  const auto end_to_end = [](const Pair& x) { return Doubles{x[1], x[0], 1, 0, 0, 3}; };
  EXPECT_THAT(check_derivative(f, end_to_end, Pair{2, 5}), Passes());
  const auto total = [](const NDArray& x) { return sum(x * x); };
  const auto twice = [](const NDArray& x) { return 2 * x; };
  EXPECT_THAT(check_derivative(total, twice, counting({2, 3})), Passes());
}

TEST(CheckDerivative, ShowsTheUsersOwnNumbersAndAMap) {
  const GradCheck report = spoilt([](Rows& j) { j[1][2] = 2; });
  EXPECT_THAT(to_string(report),
              ::testing::MatchesRegex("derivative check failed: 1 of 9 entries of the Jacobian is wrong\n"
                                      "  mistake  entry \\[1, 2\\] has the wrong sign\n"
                                      "  worst    \\[1, 2\\]  given 2.0000  numerical -2.0000 ± .e-[0-9]+\n"
                                      "  map      3 × 3: X wrong, \\+ right, \\. zero\n"
                                      "           0 \\[\\+ \\+ \\.\\]\n"
                                      "           1 \\[\\+ \\+ X\\]\n"
                                      "           2 \\[\\+ \\+ \\+\\]"));
  EXPECT_EQ(report.count(Verdict::right), 8);
  EXPECT_EQ(report.covered(), 9);
}

TEST(CheckDerivative, NamesThePattern) {
  const auto text = [](const std::function<void(Rows&)>& spoil) { return to_string(spoilt(spoil)); };
  EXPECT_THAT(text([](Rows& j) { j = {{-10, 21, 5}, {10, -1, 2}, {0, -2, -3}}; }), HasSubstr("is transposed"));
  EXPECT_THAT(text([](Rows& j) { j[2] = {2.5, 1, -1.5}; }), HasSubstr("row 2 is 0.5 times the true one"));
  EXPECT_THAT(text([](Rows& j) { j[2] = {1, 1, 1}; }), HasSubstr("row 2 has all the wrong entries"));
  EXPECT_THAT(text([](Rows& j) { j[1][2] = 2, j[2][2] = 3; }), HasSubstr("column 2 has the wrong sign"));
  EXPECT_THAT(text([](Rows& j) { j[0][1] = j[1][0] = 0; }), HasSubstr("left at zero"));
  EXPECT_THAT(text([](Rows& j) { j[0][2] = 1; }), HasSubstr("entry [0, 2] should be zero"));
  EXPECT_THAT(text([](Rows& j) { j[0][0] += 1, j[2][2] += 1; }), HasSubstr("on the diagonal"));
  EXPECT_THAT(text([](Rows& j) { j[0][0] = std::nan(""); }), HasSubstr("is NaN"));
  EXPECT_THAT(text([](Rows& j) { j[0][0] *= 1.0001; }), HasSubstr("solver's tolerance"));
}

TEST(CheckDerivative, JudgesEachRowInItsOwnUnitsAlsoAlongDirections) {
  const auto f = [](const Doubles& x) { return Doubles{2e11 * x[0] * x[1], 1e-6 * std::sin(x[0] + x[1])}; };
  const auto jacobian = [](double factor) {
    return [=](const Doubles& x) {
      const double slope = 1e-6 * std::cos(x[0] + x[1]);
      return Rows{{2e11 * x[1], 2e11 * x[0]}, {slope, factor * slope}};
    };
  };
  for (const std::int64_t entries : {0, 2}) {
    EXPECT_THAT(check_derivative(f, jacobian(1), {0.3, 0.4}, {.max_entries = entries}), Passes());
    EXPECT_EQ(check_derivative(f, jacobian(1.01), {0.3, 0.4}, {.max_entries = entries}).count(Verdict::wrong), 1);
  }
}

TEST(CheckDerivative, FindsOneEntryOfALongGradient) {
  const auto f = [](const Doubles& x) {
    double total = 0;
    for (const double value : x) total += std::cos(value);
    return total;
  };
  const auto gradient = [](Doubles x) {
    for (double& value : x) value = -std::sin(value);
    x[4321] *= 1.1;
    return x;
  };
  EXPECT_THAT(to_string(check_derivative(f, gradient, linspace(0.5, 2.0, 6000).to_vector<double>())),
              AllOf(HasSubstr("entry [4321] is 1.1 times"), HasSubstr("in blocks of")));
}

TEST(CheckDerivative, AllowsForNoiseThatIsStatedOrFound) {
  const auto slope = [](double factor) {
    return [=](double a) { return factor / (3 * std::pow(root(a, 1e-14), 2) + 1); };
  };
  for (const double tolerance : {1e-9, 1e-7, 1e-5}) {
    const auto f = [=](double a) { return root(a, tolerance); };
    for (const double noise : {0.0, tolerance}) {
      EXPECT_THAT(check_derivative(f, slope(1), 3.3, {.noise = noise}), Passes()) << tolerance;
      EXPECT_EQ(check_derivative(f, slope(1.02), 3.3, {.noise = noise}).count(Verdict::wrong), 1) << tolerance;
    }
  }
  int calls = 0;
  const auto unsteady = [&](double x) { return x * x + 1e-7 * std::sin(++calls); };
  const auto twice = [](double x) { return 2 * x; };
  EXPECT_FALSE(check_derivative(unsteady, twice, 1.5).repeatable());
  EXPECT_THAT(check_derivative(unsteady, twice, 1.5, {.noise = 1e-7}), Passes());
}

TEST(CheckDerivative, NoticesFloatBehindAnInterfaceOfDoubles) {
  const auto f = [](double x) { return static_cast<double>(std::exp(static_cast<float>(x))); };
  const GradCheck report = check_derivative(
      f, [](double x) { return std::exp(x); }, 0.7);
  EXPECT_THAT(report, Passes());
  EXPECT_THAT(to_string(report), HasSubstr("rounded to float32"));
}

TEST(CheckDerivative, TakesMasks) {
  EXPECT_THAT(spoilt([](Rows& j) { j[1][2] = 9; }, {.masks = {array({true, true, false})}}), Passes());
}

TEST(CheckDerivative, RefusesBadArguments) {
  const auto error_with = [](const std::function<void(Rows&)>& spoil, const CheckOptions& options = {}) {
    return error_of([&] { (void)spoilt(spoil, options); });
  };
  EXPECT_THAT(error_with([](Rows& j) { j.pop_back(); }),
              Says("check_derivative", "shape [2, 3], and must have [3, 3]"));
  EXPECT_THAT(error_with([](Rows& j) { j[1].pop_back(); }), Says("check_derivative", "row 1 has 2"));
  EXPECT_THAT(error_with([](Rows&) {}, {.order = 2}), Says("check_derivative", "Hessian"));
  EXPECT_THAT(error_with([](Rows&) {}, {.noise = -1}), Says("check_derivative", "noise"));
  const auto nothing = [](const Doubles&) { return Doubles{}; };
  EXPECT_THAT(error_of([&] {
                (void)check_derivative(nothing, nothing, {1, 2});
              }),
              Says("check_derivative", "no outputs"));
  const auto same = [](const Doubles& x) { return x; };
  EXPECT_TRUE(check_derivative(same, same, Doubles{}).inconclusive());
}

}  // namespace
}  // namespace ndtape::test
