// What the samples of single ops cannot show: functions made of several, repeated values, failures and draws.

#include <functional>
#include <numbers>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

namespace la = linalg;
using testing::AllClose;
using X = const NDArray&;
using enum DType;

constexpr la::FailureOptions or_nan{.on_failure = la::Failure::nan};

TEST(Everyday, ProductsAndViewsFollowNumPy) {
  const NDArray a = counting({2, 3}), b = counting({2, 3, 2});
  EXPECT_THAT(dot(a(1), a(0)), Are({}, {14}));
  EXPECT_THAT(dot(2, a(1)), Are({6, 8, 10}));
  EXPECT_THAT(dot(a, b), AllClose(einsum("ij,kjl->ikl", a, b)));
  EXPECT_THAT(dot(matrix_transpose(b), transpose(a)), AllClose(einsum("kjl,ij->kli", b, a)));
  EXPECT_THAT(unstack(a, 1), ::testing::ElementsAre(Are({2}, {0, 3}), Are({2}, {1, 4}), Are({2}, {2, 5})));
  EXPECT_THAT(broadcast_arrays({counting({2, 1}), counting({2})}),
              ::testing::ElementsAre(Are({2, 2}, {0, 0, 1, 1}), Are({2, 2}, {0, 1, 0, 1})));
  EXPECT_THAT(angle(complex(array({0.0, -1.0}), array({2.0, 0.0}))) / std::numbers::pi, AreNear({0.5, 1}));
  EXPECT_THAT(angle(array({3, -3})) / std::numbers::pi, AreNear({0, 1}));
  EXPECT_THAT(cov(a(0), -2 * a(1)), AreNear({1, -2, -2, 4}));
  EXPECT_THAT(cov(a(0) + 1e15), Are({1}));
  const NDArray s = array({{2.0, 1.0}, {1.0, 2.0}}), batch = stack({s, 2 * s});
  EXPECT_THAT(stack({la::eigvalsh(s), la::svdvals(-s)}), AreNear({1, 3, 3, 1}));
  EXPECT_THAT(la::cho_solve(la::cholesky(batch), array({4, 5})), AreNear({1, 2, 0.5, 1}));
}

TEST(Everyday, HistogramsFollowNumPy) {
  const NDArray x = array({0.0, 0.3, 0.6, 1.0, 1.0});
  // NumPy's edges are 3 · 0.1 and 6 · 0.1, just above these elements.
  EXPECT_THAT(histogram(x).counts, Are({1, 0, 1, 0, 0, 1, 0, 0, 0, 2}));
  const auto [density, edges] = histogram(x, 2, {.range = {{0, 0.8}}, .weights = x + 1, .density = true});
  EXPECT_THAT(density * 0.4 * 3.9, AreNear({2.3, 1.6}));
  EXPECT_THAT(edges, AreNear({0, 0.4, 0.8}));
  EXPECT_THAT(histogram(array({3, 3}), 2).edges, Are({2.5, 3, 3.5}));
  EXPECT_THAT(bincount(array({2, 0, 2})), Are({1, 0, 2}));
}

TEST(Everyday, FourierHelpersFollowNumPy) {
  EXPECT_THAT(fft::fftfreq(4, 0.5), Are({0, 0.5, -1, -0.5}));
  EXPECT_THAT(fft::fftshift(fft::fftfreq(5)), AreNear({-0.4, -0.2, 0, 0.2, 0.4}));
  EXPECT_THAT(fft::rfftfreq(4), Are({0, 0.25, 0.5}));
  const NDArray half = complex(array({1.0, 2.0, 3.0}), array({0.0, 1.0, 0.0}));
  for (const fft::Norm norm : {fft::Norm::backward, fft::Norm::ortho, fft::Norm::forward}) {
    const NDArray spectrum = fft::hfft(half, {.norm = norm});
    EXPECT_THAT(spectrum, AllClose(real(fft::fft(concat({half, conj(half(range(1, 2)))}), {.norm = norm}))));
    EXPECT_THAT(fft::ihfft(spectrum, {.norm = norm}), AllClose(half));
  }
}

TEST(Everyday, BadInputIsRefusedByName) {
  const NDArray x = counting({3});
  EXPECT_THAT(error_of([&] { quantile(x, 50); }), Says("quantile", "from 0 to 1"));
  EXPECT_THAT(error_of([&] { interp(x, -x, x); }), Says("interp", "must not fall"));
  EXPECT_THAT(error_of([&] { histogram(x / 0); }), Says("histogram", "need a range"));
  EXPECT_THAT(error_of([&] { histogram(x, -x); }), Says("histogram", "must rise"));
  EXPECT_THAT(error_of([&] { bincount(array({-1})); }), Says("bincount", "negative"));
  EXPECT_THAT(error_of([&] { bincount(array({std::int64_t{1} << 62})); }), Says("bincount"));
  EXPECT_THAT(error_of([&] { vecdot(x, ones({1})); }), Says("vecdot", "differ in length"));
  EXPECT_THAT(error_of([&] { dot(x, ones({2})); }), Says("dot"));
  EXPECT_THAT(error_of([&] { convolve(x, ones({0})); }), Says("convolve", "one or more"));
  EXPECT_THAT(error_of([&] { trapezoid(x, ones({2})); }), Says("trapezoid", "do not fit"));
  EXPECT_THAT(error_of([&] { diff(x(0)); }), Says("diff"));
  EXPECT_THAT(error_of([&] { fft::fftfreq(0); }), Says("fftfreq"));
}

TEST(MatrixFunctions, HaveDerivativesAtRepeatedAndDefectiveEigenvalues) {
  const std::function<NDArray(X)> functions[] = {la::sqrtm, la::logm, [](X a) { return la::polar(a).u; },
                                                 [](X a) { return la::polar(a).p; }};
  for (const NDArray& a : {eye(2, float64), array({{2.0, 1.0}, {0.0, 2.0}})}) {
    for (const auto& f : functions) EXPECT_THAT(check_gradients(f, {a}, {.order = 2}), testing::Passes());
  }
  const auto squares = [](X a) { return real(square(la::eig(a).values)); };
  EXPECT_THAT(grad(squares)(3 * eye(2, float64)), AreNear({6, 0, 0, 6}));
  EXPECT_THAT(error_of([&] { grad(squares)(array({{0.0, 1.0}, {0.0, 0.0}})); }), Says("eig", "full set"));
  EXPECT_THAT(error_of([&] { grad([](X a) { return abs(la::eig(a).vectors); })(eye(2)); }), Says("eig", "repeated"));
  EXPECT_THAT(error_of([&] { grad([](X a) { return abs(la::eig(a).values(0)); })(eye(2)); }), Says("eig", "repeated"));
}

TEST(MatrixFunctions, InvertTheirDefinitionsOnLargerMatrices) {
  random::Generator generator(2);
  const NDArray b = generator.normal({2, 20, 20}, float64) * 0.3, a = la::matrix_exp(b);
  EXPECT_THAT(la::logm(a), AllClose(b, {0, 1e-12}));
  EXPECT_THAT(la::matrix_power(la::sqrtm(a), 2), AllClose(a, {0, 1e-12}));
  const auto [values, vectors] = la::eig(b);
  EXPECT_THAT(matmul(b, vectors), AllClose(vectors * values(all(), newaxis), {0, 1e-12}));
  const auto [u, p] = la::polar(b(all(), range(0, 7)));
  EXPECT_THAT(matmul(u, p), AllClose(b(all(), range(0, 7)), {0, 1e-12}));
  for (const DType dtype : {float32, float64}) {
    const NDArray flat = cov(b(0, all(), range(0, 5))).astype(dtype);
    EXPECT_THAT(la::matrix_power(la::sqrtm(flat), 2), AllClose(flat, {0, 16 * finfo(dtype).eps}));
  }
}

TEST(MatrixFunctions, RefuseWhatHasNoAnswer) {
  const NDArray singular = array({{1.0, 2.0}, {2.0, 4.0}});
  EXPECT_THAT(error_of([] { la::sqrtm(array({{1.0, 2.0}, {3.0, 4.0}})); }), Says("sqrtm", "complex dtype"));
  EXPECT_THAT(error_of([] { la::logm(-eye(2)); }), Says("logm", "complex dtype"));
  EXPECT_THAT(error_of([] { la::sqrtm(array({{0.0, 1.0}, {0.0, 0.0}})); }), Says("sqrtm", "no square root"));
  EXPECT_THAT(error_of([&] { la::logm(singular); }), Says("logm", "singular"));
  EXPECT_THAT(error_of([&] { grad(la::sqrtm)(singular); }), Says("sqrtm", "no gradient"));
  EXPECT_THAT(error_of([] { la::solve_sylvester(eye(2), -eye(2), eye(2)); }), Says("solve_sylvester", "singular"));
  EXPECT_THAT(error_of([] { la::eig(eye(2) / 0); }), Says("eig", "NaN"));
}

TEST(Failures, GiveNanForTheMatricesThatFailAndLeaveTheOthersAlone) {
  const NDArray good = array({{4.0, 1.0}, {1.0, 3.0}}), bad = ones_like(good), undefined = good * NAN;
  const std::function<NDArray(X)> functions[] = {[](X a) { return la::cholesky(a, or_nan); },
                                                 [](X a) { return la::inv(a, or_nan); },
                                                 [](X a) {
                                                   return la::solve(a, array({1, 2}), or_nan);
                                                 },
                                                 [](X a) { return la::lu(a, or_nan).upper; },
                                                 [](X a) { return la::qr(a, {}, or_nan).q; },
                                                 [](X a) { return la::svd(a, {}, or_nan).s; },
                                                 [](X a) { return la::eigh(a, or_nan).vectors; }};
  for (const auto& f : functions) {
    const NDArray batch = stack({&f - functions < 3 ? bad : undefined, good, undefined}), y = f(batch);
    EXPECT_TRUE(all(isnan(y(range(0, 3, 2))))) << y;
    EXPECT_THAT(y(1), AllClose(f(good)));
    EXPECT_THAT(grad([&](X a) { return nansum(f(a)); })(batch), AllClose(stack({good * 0, grad(f)(good), good * 0})));
  }
  EXPECT_THAT(la::cholesky(good, or_nan), AllClose(la::cholesky(good)));
  EXPECT_THAT(error_of([&] { la::cholesky(bad, {}); }), Says("cholesky", "not positive definite"));
}

TEST(Failures, LeaveAFactorisationUsableByItsBareName) {
  const NDArray a = array({{2.0, 0.0}, {0.0, 4.0}}), b = array({2.0, 4.0});
  // The gradient of sum(a⁻¹) is -(a⁻ᵀ · 1)(a⁻¹ · 1)ᵀ.
  EXPECT_THAT(grad(la::inv)(a), AreNear({-0.25, -0.125, -0.125, -0.0625}));
  EXPECT_THAT(grad(la::solve)(a, b)[1], AreNear({0.5, 0.25}));
  EXPECT_THAT(vmap(la::cholesky)(array({{{4.0}}, {{9.0}}})), AreNear({2, 3}));
  EXPECT_TRUE(check_gradients(la::solve, {a, b}).ok());
  for (NDArray (*const f)(X) : {la::inv, la::cholesky}) EXPECT_THAT(f(ones({1, 1})), Are({1}));
  EXPECT_THAT(std::invoke(la::eigh, a).values, AreNear({2, 4}));
  EXPECT_THAT(std::invoke(la::lu, a).upper, AllClose(a));
}

TEST(SpecialFunctions, KeepTheirSlopesInTheTails) {
  // Mills' ratio, from its asymptotic series.
  EXPECT_THAT(grad(log_ndtr)(array({-1e8, 50.0})), AllClose(array({1e8, 0.0})));
  EXPECT_THAT(hessian(log_ndtr)(scalar(-1e4)), AreNear({-1 + 1e-8}, 1e-14));
  EXPECT_THAT(grad(erfcx)(scalar(1e8)), AllClose(scalar(-std::numbers::inv_sqrtpi * 1e-16), {1e-14, 0}));
  EXPECT_THAT(grad(i1)(scalar(0.0)), Are({0.5}));
  // Iₓ(a, 1) = xᵃ.
  const auto power = [](X a) { return betainc(a, 1, 0.9); };
  EXPECT_THAT(grad(grad(grad(grad(power))))(scalar(2.0)), AreNear({0.81 * std::pow(std::log(0.9), 4)}, 1e-14));
  EXPECT_THAT(error_of([&] { grad(grad(grad(grad(grad(power)))))(scalar(2.0)); }), Says("betainc", "order 4"));
}

/// Kolmogorov's distance of draws from the uniform distribution, which chance puts above 2 once in 1,500 times.
double distance_from_uniform(const NDArray& u) {
  return normmax(sort(u) - linspace(0, 1, u.size())).item<double>() * std::sqrt(u.size());
}

TEST(Draws, FollowTheirDistributions) {
  random::Generator generator(3);
  for (const double a : {0.02, 1.0, 7.5, 2e3}) {
    EXPECT_LT(distance_from_uniform(gammainc(a, generator.gamma(a, {2000}, float64))), 2) << a;
    EXPECT_LT(distance_from_uniform(betainc(a, 0.7, generator.beta(a, 0.7, {2000}, float64))), 2) << a;
  }
  EXPECT_NEAR(mean(generator.beta(1e-5, 3e-5, {4000})).item<double>(), 0.25, 0.03);
  for (const double rate : {0.3, 40.0, 1e3, 1e12}) {
    const NDArray z = (generator.poisson(rate, {4000}) - rate) / std::sqrt(rate);
    EXPECT_THAT(stack({mean(z), stddev(z)}), AreNear({0, 1}, 0.07)) << rate;
  }
  EXPECT_THAT(generator.poisson(array({0, 0}), {2, 2}), Are({2, 2}, {0, 0, 0, 0}));
  EXPECT_EQ(generator.gamma(2, {}).dtype(), float32);
  EXPECT_EQ(generator.beta(scalar(2.0), 1, {}).dtype(), float64);
}

TEST(Draws, AreDifferentiatedByTheirParametersAndRefuseBadOnes) {
  const auto draws = [](X a) {
    random::Generator generator(4);
    const NDArray first = generator.gamma(a, {2, 3});
    return first + generator.beta(a, 2 * a + 1, {2, 3});
  };
  EXPECT_THAT(check_gradients(draws, {array({0.4, 3.0, 2e3})}), testing::Passes());
  random::Generator generator;
  EXPECT_THAT(error_of([&] { generator.gamma(0, {2}); }), Says("gamma", "positive"));
  EXPECT_THAT(error_of([&] { generator.beta(1, ones({3}), {}); }), Says("beta", "broadcast"));
  EXPECT_THAT(error_of([&] { generator.poisson(NAN, {2}); }), Says("poisson", "0 or more"));
  EXPECT_THAT(error_of([&] { generator.poisson(1e3, {2}, int8); }), Says("poisson", "int8"));
}

}  // namespace
}  // namespace ndtape::test
