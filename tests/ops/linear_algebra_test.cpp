// Matrices in odd units, near singular, or with repeated values. Expected values are closed forms.

#include <numbers>

#include "ndtape/testing.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

using namespace linalg;
using testing::AllClose;
using testing::Passes;
using X = const NDArray&;
using Function = std::function<NDArray(X)>;

NDArray noise(const Shape& shape, std::uint64_t seed = 1) {
  return random::Generator(seed).normal(shape, DType::float64);
}
NDArray identity(int n) { return eye(n, DType::float64); }

/// A symmetric matrix with these eigenvalues and vectors in no special direction.
NDArray rotated(X values) {
  const NDArray q = qr(noise({values.size(), values.size()})).q;
  return matmul(q * values, transpose(q));
}

NDArray matrix_function(X a, const Function& f) {
  const auto [w, v] = eigh(a);
  return matmul(v * f(w), transpose(v));
}

std::string gradient_error(const Function& f, X a) {
  return error_of([&] { gradient_of(f, a); });
}
std::string hessian_error(const Function& f, X a) {
  return error_of([&] { hessian(f)(a); });
}

TEST(Lstsq, IsTheSameInAnyUnitsAndForAnyNumberOfRows) {
  for (const auto& [dtype, unit] : {std::pair{DType::float32, 1e15}, {DType::float64, 1e150}}) {
    for (const int rows : {5, 20000}) {
      const NDArray t = linspace(0.0, 100.0, rows, {.dtype = dtype});
      const NDArray a = stack({t * unit, ones_like(t) / unit}, 1);
      EXPECT_THAT(lstsq(a, t * 2 + 50), AllClose(array({2 / unit, 50 * unit}, dtype), {1e-5, 0}));
    }
  }
  const NDArray t = linspace(0.0, 100.0, 20000, {.dtype = DType::float32});
  EXPECT_THAT(matmul(pinv(stack({t, ones_like(t)}, 1)), t * 2 + 50), AreNear({2, 50}, 1e-2));
}

TEST(Lstsq, LeavesAResidualAtRoundOffWhateverTheCondition) {
  const NDArray a = pow(linspace(0.0, 1.0, 60)(all(), newaxis), arange(16)), b = sum(a, 1);
  EXPECT_LT(norm2(matmul(a, lstsq(a, b)) - b).item<double>(), 1e-12);
  EXPECT_LT(norm2(matmul(transpose(a), lstsq(transpose(a), sum(a, 0))) - sum(a, 0)).item<double>(), 1e-12);
}

TEST(Lstsq, GivesTheLeastNormInTheUnitsOfTheUnknowns) {
  EXPECT_THAT(lstsq(array({{1.0, 100.0, 0.0}}), array({10001.0})), AreNear({1, 100, 0}));
  for (const int rows : {4, 30000}) {
    // Two columns are one but for a factor, and the third is tiny beside them.
    const NDArray u = ones({rows}, DType::float64) / 3, w = noise({rows});
    EXPECT_THAT(lstsq(stack({u * 1e10, u * 2e10, w * 1e-10}, 1), u * 5 + w),
                AllClose(array({1e-10, 2e-10, 1e10}), {1e-9, 0}));
  }
  EXPECT_THAT(lstsq(zeros({3, 2}), ones({3})), Are({0, 0}));
  EXPECT_THAT(lstsq(zeros({0, 2}), ones({0})), Are({0, 0}));
}

TEST(Lstsq, HasGradientsThatFollowTheUnits) {
  const NDArray a = noise({6, 3}), b = noise({6}, 2);
  const NDArray expected = gradient_of([&](X m) { return lstsq(m, b); }, a);
  for (const auto& [dtype, unit] : {std::pair{DType::float32, 1e20}, {DType::float64, 1e160}}) {
    for (const double scale : {unit, 1 / unit}) {
      const auto f = [&, dtype = dtype](X m) { return lstsq((m * scale).astype(dtype), (b * scale).astype(dtype)); };
      EXPECT_THAT(gradient_of(f, a), AllClose(expected, {1e-4, 1e-6}));
    }
  }
  const NDArray units = array({1e-20, 1.0, 1e20});
  EXPECT_THAT(gradient_of([&](X m) { return lstsq(m * units, b) * units; }, a), AllClose(expected, {1e-10, 1e-12}));
}

TEST(Pinv, HasTwoDerivativesAtRepeatedValuesAndAtALowRank) {
  const auto with_tolerance = [](NDArray a) { return pinv(a, {.rtol = 1e-3}); };
  EXPECT_THAT(check_gradients(with_tolerance, {identity(3)}, {.order = 2}), Passes());
  for (const double dropped : {0.0, 1e-4})
    EXPECT_THAT(check_gradients(with_tolerance, {diag(array({2.0, 2.0, dropped}))}), Passes());
  const auto low_rank = [](NDArray u, NDArray v, NDArray b) { return lstsq(matmul(u, v), b); };
  EXPECT_THAT(check_gradients(low_rank, {noise({4, 2}), noise({2, 3}, 2), noise({4}, 3)}, {.order = 2}), Passes());
}

TEST(Pinv, DropsAColumnOfNoiseAsNumPyDoes) { EXPECT_THAT(pinv(diag(array({2.0, 1e-20}))), Are({0.5, 0, 0, 0})); }

TEST(Eigh, RefusesWhatDependsOnTheChoiceOfVectorsAtRepeatedValues) {
  const auto logarithm = [](X a) { return NDArray(matrix_function(a, [](X w) { return log(w); })(0, 1)); };
  const auto energy = [](X a) { return sum(square(eigh(a).values - 1)); };
  for (const NDArray& a : {identity(2), diag(array({1.0, 1.0, 5.0})), rotated(array({1.0, 1.0, 5.0}))}) {
    EXPECT_THAT(gradient_error(logarithm, a), Says("eigh", "repeated"));
    EXPECT_THAT(hessian_error(energy, a), Says("eigh", "repeated"));
  }
  EXPECT_THAT(gradient_error([](X a) { return NDArray(eigh(a).values(0)); }, identity(2)), Says("eigh", "repeated"));
  // Rounding the matrix splits the pair, by less than exp can tell.
  const auto exponential = [](X a) { return matrix_function(a, [](X w) { return exp(w); }); };
  EXPECT_THAT(gradient_error(exponential, rotated(array({1e-3, 1e-3, 1.0})).astype(DType::float32)),
              Says("eigh", "repeated"));
}

TEST(Eigh, DifferentiatesWhatDoesNotDependOnThem) {
  const NDArray a = rotated(array({0.0, 0.0, 0.0, 2.0, 5.0}));
  EXPECT_THAT(gradient_of([](X m) { return square(eigh(m).values); }, a), AllClose(a * 2, {0, 1e-13}));
  const auto leading_pair = [](NDArray m) {
    const auto [w, v] = eigh(m);
    return v(all(), -1) * w(-1) / sum(w);
  };
  EXPECT_THAT(check_gradients(leading_pair, {a}), Passes());
}

TEST(Eigh, DoesNotTakeDistinctValuesForRepeatedOnes) {
  const auto root = [](X a) { return matrix_function(a, [](X w) { return sqrt(w); }); };
  for (const NDArray& w : {1 / square(arange(1.F, 161.F)), array({1e-30, 2e-30, 1.0})})
    EXPECT_THAT(gradient_of(root, diag(w)), AllClose(1 / (sqrt(w) + expand_dims(sqrt(w), 1)), {1e-3, 0}));
  const NDArray samples = noise({130, 128}), covariance = matmul(transpose(samples), samples).astype(DType::float32);
  const NDArray weights = rotated(linspace(-1.0, 1.0, 128)).astype(DType::float32);
  EXPECT_THAT(gradient_of([&](X a) { return matrix_function(a, [](X w) { return w; }) * weights; }, covariance),
              AllClose(weights, {0, 1e-3}));
}

TEST(Svd, RefusesWhatHasNoKnownDerivativeAtRepeatedOrZeroValues) {
  const auto rebuilt_entry = [](X a) {
    const auto [u, s, vh] = svd(a);
    return NDArray(matmul(u * s, vh)(2, 1));
  };
  const NDArray deficient = array({{3.0, 0.0}, {0.0, 0.0}, {0.0, 0.0}});
  EXPECT_THAT(gradient_error(rebuilt_entry, deficient), Says("svd", "value of 0"));
  EXPECT_THAT(gradient_error([](X a) { return svd(a).s; }, counting({3, 3})), Says("svd", "value of 0"));
  EXPECT_THAT(hessian_error([](X a) { return sum(square(svd(a).s)); }, deficient), Says("svd", "value of 0"));
  EXPECT_THAT(hessian_error([](X a) { return sum(square(svd(a).s - 1)); }, identity(2)), Says("svd", "repeated"));
  EXPECT_THAT(gradient_of([](X a) { return square(svd(a).s); }, deficient), AllClose(deficient * 2));
}

TEST(Svd, HasGradientsInAnyUnits) {
  const NDArray a = noise({4, 3}), expected = gradient_of([](X m) { return svd(m).u; }, a);
  for (const double unit : {1e-25, 1e25}) {
    EXPECT_THAT(gradient_of([&](X m) { return svd((m * unit).astype(DType::float32)).u; }, a),
                AllClose(expected, {1e-4, 1e-5}));
    EXPECT_THAT(hessian([&](X m) { return sum(svd((m * unit).astype(DType::float32)).u); })(a),
                AllClose(hessian([](X m) { return sum(svd(m).u); })(a), {1e-3, 1e-4}));
  }
}

TEST(MatrixNorm, FollowsAbsAndMaxAtItsKinks) {
  const auto nuclear = [](X a) { return matrix_norm(a, MatrixNorm::nuclear); };
  const auto spectral = [](X a) { return matrix_norm(a, MatrixNorm::spectral); };
  const NDArray q = qr(noise({4, 4})).q, zero = zeros_like(q);
  EXPECT_THAT(gradient_of(nuclear, q), AllClose(q, {0, 1e-14}));
  EXPECT_THAT(gradient_of(spectral, q), AllClose(q / 4, {0, 1e-14}));
  EXPECT_THAT(gradient_of(nuclear, array({{1.0, 2.0}, {2.0, 4.0}})), AreNear({0.2, 0.4, 0.4, 0.8}));
  EXPECT_THAT(gradient_of(nuclear, zero), AllClose(zero));
  EXPECT_THAT(gradient_of(spectral, zero), AllClose(zero));
}

TEST(Factors, HaveNoGradientWithoutFullRankButDoInAnyUnits) {
  const NDArray deficient = matmul(noise({4, 2}), noise({2, 4}, 2));
  for (const DType dtype : {DType::float32, DType::float64}) {
    EXPECT_THAT(gradient_error([](X a) { return qr(a).q; }, deficient.astype(dtype)), Says("qr", "full rank"));
    EXPECT_THAT(gradient_error([](X a) { return lu(a).lower; }, deficient.astype(dtype)), Says("lu", "pivot"));
  }
  EXPECT_THAT(gradient_error([](X a) { return qr(a).r; }, zeros({2, 2})), Says("qr", "full rank"));
  EXPECT_THAT(gradient_error(cholesky, array({{1.0, 1.0}, {1.0, 1 + 0x1p-52}})), Says("cholesky", "singular"));
  const NDArray a = noise({4, 3});
  EXPECT_THAT(gradient_of(
                  [](X m) {
                    return qr(m * array({1e-100, 1.0, 1e100})).q;
                  },
                  a),
              AllClose(gradient_of([](X m) { return qr(m).q; }, a), {1e-10, 1e-12}));
}

TEST(Det, HasItsHessianAtAndNearEveryRank) {
  const auto triple_product = [](X a) { return sum(cross(a(0), a(1)) * a(2)); };
  const NDArray singular = counting({3, 3}) + 1, shift = diag(ones({2}, DType::float64), 1);
  for (const NDArray& a : {singular, singular + identity(3) * 1e-9, shift, ones_like(singular), zeros_like(singular),
                           singular * array({1e-20, 1.0, 1.0}), noise({3, 3}) * 1e150}) {
    const NDArray unit = maximum(normmax(a), 1);
    EXPECT_THAT(hessian(det)(a) / unit, AllClose(hessian(triple_product)(a) / unit, {0, 1e-14}));
    EXPECT_THAT(gradient_of(det, a) / unit / unit, AllClose(gradient_of(triple_product, a) / unit / unit, {0, 1e-14}));
  }
  EXPECT_THAT(hessian_error([](X a) { return sum(square(grad(det)(a))); }, singular),
              Says("adjugate_derivative", "third derivative"));
}

TEST(Det, AndItsGradientSurviveRowsInAnyUnits) {
  EXPECT_THAT(det(array({{1e-200, 1e-200}, {1e200, 2e200}})), AreNear({1}));
  EXPECT_THAT(gradient_of(det, array({{1e25F, 2e25F}, {3e25F, 4e25F}})) / 1e25, AreNear({4, -3, -2, 1}, 1e-5));
  EXPECT_THAT(gradient_of([](X a) { return slogdet(a).log_abs; }, array({{1.F, 1.F}, {1.F, 1 + 0x1p-23F}})) * 0x1p-23,
              AreNear({1, -1, -1, 1}, 1e-6));
}

TEST(MatrixExp, AndItsGradientAreTheSameInAnyUnits) {
  const NDArray a = noise({3, 3}), units = array({1e-12, 1.0, 1e40}), change = expand_dims(units, 1) / units;
  const auto in_units = [&](X m) { return matrix_exp(m * change) / change; };
  for (const NDArray& m : {a, triu(a), tril(a) * 10, a * array({{1, 1, 1}, {1, 1, 1}, {0, 0, 0}})}) {
    const NDArray expected = matrix_exp(m), slopes = gradient_of(matrix_exp, m);
    EXPECT_THAT(in_units(m), AllClose(expected, {1e-12, 0}));
    // The units make entries of 0 sensitive beyond any accuracy.
    EXPECT_THAT(where(m == 0, 0, gradient_of(in_units, m)), AllClose(where(m == 0, 0, slopes), {1e-9, 0}));
  }
}

TEST(MatrixExp, IsExactForStiffAndStronglyCoupledMatrices) {
  const double e = std::numbers::e;
  EXPECT_THAT(matrix_exp(array({{1.0, 1e300}, {0.0, 1.0}})), AllClose(array({{e, e * 1e300}, {0.0, e}}), {1e-15, 0}));
  EXPECT_THAT(matrix_exp(array({{-1e18, 0.0}, {1e18, -1.0}})),
              AllClose(array({{0.0, 0.0}, {1 / e, 1 / e}}), {1e-15, 0}));
  const NDArray driven = matrix_exp(array({{0.0, -1.0, 1e17}, {1.0, 0.0, 0.0}, {0.0, 0.0, 0.0}}));
  EXPECT_THAT(driven(0), AllClose(array({std::cos(1), -std::sin(1), 1e17 * std::sin(1)}), {1e-14, 0}));
  // A chain of couplings c has c^k / k! on diagonal k.
  const NDArray k = arange(1.0, 40.0);
  EXPECT_THAT(matrix_exp(diag(full({39}, 1000.0), 1))(0, range(1, none)), AllClose(cumprod(1000 / k, 0), {1e-12, 0}));
}

TEST(MatrixExp, KeepsAnOverflowWithinItsBlock) {
  EXPECT_THAT(matrix_exp(diag(array({3000.0, 0.0, 0.0}))), Are({INFINITY, 0, 0, 0, 1, 0, 0, 0, 1}));
}

TEST(Cross, NeitherOverflowsNorCancelsOnTheWay) {
  const NDArray large = array({1e20F, 2e20F, 3e20F});
  EXPECT_THAT(cross(large, large), Are({0, 0, 0}));
  EXPECT_THAT(cross(array({4097.F, 4096.F, 0.F}), array({4098.F, 4097.F, 0.F})), Are({0, 0, 1}));
}

TEST(Fft, ScalesBeforeItRounds) { EXPECT_THAT(fft::irfft(full({513}, 1e37F))(0) / 1e37, AreNear({1}, 1e-6)); }

}  // namespace
}  // namespace ndtape::test
