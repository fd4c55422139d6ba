// What the table of samples cannot hold: refusals, singular points and long signals.

#include <numbers>

#include "ndtape/testing.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

using testing::AllClose;

TEST(Solve, RefusesWhatIsSingularAndSaysWhich) {
  const NDArray singular = counting({3, 3}) + 1, batch = stack({eye(3, DType::float64), singular});
  EXPECT_THAT(error_of([&] { linalg::solve(singular / 10, ones({3})); }), Says("solve", "the matrix is singular"));
  EXPECT_THAT(error_of([&] { linalg::inv(batch); }), Says("inv", "matrix [1] is singular"));
  EXPECT_THAT(error_of([&] {
                linalg::solve_triangular(counting({2, 2}), ones({2}));
              }),
              Says("solve_triangular", "singular"));
  EXPECT_THAT(error_of([&] { linalg::cholesky(singular); }), Says("cholesky", "not positive definite"));
  EXPECT_THAT(error_of([&] { linalg::svd(singular / 0); }), Says("svd", "NaN or an infinity"));
}

TEST(Solve, TakesAMatrixThatIsOnlyBadlyScaled) {
  const NDArray a = array({{1e-150, 2e-50}, {3.0, 1e100}});
  EXPECT_THAT(linalg::solve(a, array({3e-150, 4.0})), AllClose(array({1.0, 1e-100}), {1e-14, 0}));
}

TEST(Det, HasItsTrueGradientAtASingularMatrixAndDoesNotOverflowOnTheWay) {
  EXPECT_THAT(gradient_of(linalg::det, array({{1.0, 2.0}, {2.0, 4.0}})), AreNear({4, -2, -2, 1}));
  EXPECT_THAT(gradient_of(linalg::det, counting({3, 3}) + 1), AreNear({-3, 6, -3, 6, -12, 6, -3, 6, -3}));
  EXPECT_THAT(linalg::det(diag(array({1e200, 1e200, 1e-300, 1e-100}))), AreNear({1}));
}

TEST(Lstsq, GivesTheAnswerOfLeastNorm) {
  EXPECT_THAT(linalg::lstsq(ones({3, 2}, DType::float64), array({1.0, 2.0, 3.0})), AreNear({1, 1}));
  // Among matrices of rank one, the pseudo-inverse is smooth.
  const auto f = [](NDArray u, NDArray v) { return linalg::pinv(outer(u, v)); };
  EXPECT_THAT(check_gradients(f, {array({1.0, 2.0, -1.0}), array({0.5, 3.0})}), testing::Passes());
}

TEST(Decompositions, RefuseTheGradientOfVectorsThatAreArbitrary) {
  const NDArray a = diag(array({2.0, 2.0, 5.0}));
  EXPECT_THAT(gradient_of([](NDArray x) { return linalg::eigh(x).values; }, a), AllClose(eye(3, DType::float64)));
  const auto last_vector = [](NDArray x) { return linalg::eigh(x).vectors(all(), 2); };
  EXPECT_THAT(check_gradients(last_vector, {a}), testing::Passes());
  EXPECT_THAT(error_of([&] { gradient_of([](NDArray x) { return linalg::eigh(x).vectors; }, a); }),
              Says("eigh", "repeated"));
  EXPECT_THAT(error_of([&] { gradient_of([](NDArray x) { return linalg::svd(x).u; }, a); }), Says("svd", "repeated"));
  EXPECT_THAT(error_of([&] {
                gradient_of([](NDArray x) { return linalg::qr(x, {.full = true}).q; }, counting({3, 2}));
              }),
              Says("qr", "extra vectors"));
}

TEST(Decompositions, GiveFullFactorsThatAreOrthogonal) {
  const NDArray a = sin(square(counting({4, 2})));
  const auto [q, r] = linalg::qr(a, {.full = true});
  EXPECT_THAT(matmul(q, r), AllClose(a, {0, 1e-14}));
  for (const NDArray& factor : {q, linalg::svd(a, {.full = true}).u, linalg::svd(transpose(a), {.full = true}).vh})
    EXPECT_THAT(matmul(factor, transpose(factor)), AllClose(eye(4, DType::float64), {0, 1e-14}));
}

TEST(MatrixExp, TurnsThroughALargeAngle) {
  EXPECT_THAT(linalg::matrix_exp(array({{0.0, -100.0}, {100.0, 0.0}})),
              AreNear({std::cos(100), -std::sin(100), std::sin(100), std::cos(100)}));
}

TEST(Fft, FindsOneFrequencyInASignalOfALongPrimeLength) {
  constexpr int n = 100003, frequency = 1234;
  const NDArray x = cos((arange(n, DType::int64) * frequency % n) * (2 * std::numbers::pi / n)), y = fft::rfft(x);
  EXPECT_THAT(abs(y),
              AllClose(one_hot(scalar(frequency), n / 2 + 1, {.dtype = DType::float64}) * (n / 2.0), {0, 1e-8}));
  EXPECT_THAT(fft::irfft(y, {.size = n}), AllClose(x, {0, 1e-12}));
  EXPECT_THAT(error_of([] { fft::rfft(ones({2}, DType::complex64)); }), Says("rfft", "complex64"));
}

TEST(Einsum, NamesWhatIsWrongWithItsSubscripts) {
  const NDArray a = ones({2, 3});
  for (const auto& [text, cause] : {std::pair{"ij", "1 terms"},
                                    {"ij,jk", "labelled j"},
                                    {"ijk,ij", "rank 2"},
                                    {"ij,ij->k", "output's k"},
                                    {"ij,ij->ii", "output's i"},
                                    {"i.,ij", "only letters"}}) {
    EXPECT_THAT(error_of([&, text = text] { einsum(text, {a, a}); }), Says("einsum", cause));
  }
}

TEST(Einsum, ContractsAChainWithoutALargeIntermediate) {
  const NDArray v = ones({100000}, DType::float64);
  EXPECT_THAT(einsum("i,j,j,i", {v, v, v, v}), Are({1e10}));
}

TEST(Windows, NameTheFieldThatIsBad) {
  const NDArray x = ones({1, 2, 4, 4}), w = ones({2, 2, 3, 3});
  EXPECT_THAT(error_of([&] { conv2d(x, w, {}, {.dilation = {1, 0}}); }), Says("conv2d", "dilation is 0"));
  EXPECT_THAT(error_of([&] { conv2d(x, w, {}, {.stride = {1, 1, 1}}); }), Says("conv2d", "stride is [1, 1, 1]"));
  EXPECT_THAT(error_of([&] { conv2d(x, w, {}, {.groups = 2}); }), Says("conv2d", "groups"));
  EXPECT_THAT(error_of([&] { conv2d(x, w, {}, {.dilation = 2}); }), Says("conv2d", "reaches over 5 cells"));
  EXPECT_THAT(error_of([&] { conv1d(x, w); }), Says("conv1d", "1 spatial axes"));
  EXPECT_THAT(error_of([&] { max_pool2d(x, {}); }), Says("max_pool2d", "kernel is not set"));
  EXPECT_THAT(error_of([&] { avg_pool2d(x, {.kernel = 2, .padding = 2}); }), Says("avg_pool2d", "padding is 2"));
  EXPECT_THAT(error_of([&] { resize(x, {}); }), Says("resize", "size and scale"));
}

TEST(Normalization, SurvivesALargeMeanAndAConstantSlice) {
  EXPECT_THAT(layer_norm(array({1e7F, 1e7F + 1, 1e7F + 2}), {}, {}, {.epsilon = 0}),
              AreNear({-std::sqrt(1.5), 0, std::sqrt(1.5)}, 1e-6));
  EXPECT_THAT(standardize(full({7}, 0.1)), Are({0, 0, 0, 0, 0, 0, 0}));
  EXPECT_THAT(gradient_of([](NDArray x) { return standardize(x) * counting({3}); }, full({3}, 0.1)), Are({0, 0, 0}));
}

TEST(Indices, ThatAreOutOfRangeAreRefused) {
  const NDArray x = ones({2, 2}), far = array({{2, 0}});
  EXPECT_THAT(error_of([&] { gather_nd(x, far); }), Says("gather_nd", "index 2"));
  EXPECT_THAT(error_of([&] { scatter_along_axis(x, far, scalar(1), 1, Scatter::mul); }),
              Says("scatter_along_axis", "index 2"));
  EXPECT_THAT(error_of([&] { segment_max(x, array({0, -1}), 2); }), Says("segment_max", "index -1"));
  EXPECT_THAT(error_of([&] { one_hot(far, 2); }), Says("one_hot", "index 2"));
  EXPECT_THAT(error_of([&] { embedding(array({-1}), x); }), Says("embedding", "index -1"));
  EXPECT_THAT(error_of([&] { topk(x, 3); }), Says("topk", "cannot choose 3"));
  EXPECT_THAT(nonzero(far)[1], Are({0}));
}

TEST(Losses, RefuseLabelsOfAnotherShapeAndIgnoreWhatIsMasked) {
  EXPECT_THAT(error_of([] { loss::mse(ones({3, 1}), ones({3})); }), Says("mse_loss", "differ in shape"));
  const auto masked = [](NDArray p) { return loss::msle(p, array({0.0, double{NAN}}), {.mask = array({1, 0})}); };
  EXPECT_THAT(gradient_of(masked, array({1.0, -5.0})), AreNear({std::log(2), 0}));
  EXPECT_THAT(loss::cross_entropy(ones({1, 2}), array({7}), {.ignore_index = 7}), Are({0}));
}

TEST(Scatter, EachNamedFormCombinesInItsOwnWay) {
  const NDArray x = array({8.0, 1.0}), twice = array({0, 0}), updates = array({2.0, 4.0});
  EXPECT_THAT(scatter_update(x, twice, updates), Are({4, 1}));
  EXPECT_THAT(scatter_add(x, twice, updates), Are({14, 1}));
  EXPECT_THAT(scatter_sub(x, twice, updates), Are({2, 1}));
  EXPECT_THAT(scatter_mul(x, twice, updates), Are({64, 1}));
  EXPECT_THAT(scatter_div(x, twice, updates), Are({1, 1}));
  EXPECT_THAT(scatter_min(x, twice, updates), Are({2, 1}));
  EXPECT_THAT(scatter_max(x, twice, updates), Are({8, 1}));
}

}  // namespace
}  // namespace ndtape::test
