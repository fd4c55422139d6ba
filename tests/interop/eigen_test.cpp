#include "ndtape/interop/eigen.hpp"

#include <Eigen/SparseCore>

#include "ndtape/core/workspace.hpp"
#include "ndtape/minimal.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

TEST(CheckDerivativeOfEigen, TakesVectorsMatricesAndExpressions) {
  const Eigen::Matrix<double, 2, 3> a{{1, 2, 3}, {4, 5, 7}};
  const auto product = [&](const Eigen::Vector3d& x) { return a * x; };
  EXPECT_TRUE(check_derivative(
                  product, [&](const Eigen::Vector3d&) -> const auto& { return a; }, Eigen::Vector3d::Ones())
                  .ok());
  const auto transposed = [&](const Eigen::Vector3d&) { return a.transpose(); };
  EXPECT_THAT(error_of([&] { (void)check_derivative(product, transposed, Eigen::Vector3d(1, 2, 3)); }),
              Says("check_derivative", "looks transposed"));

  const auto bilinear = [&](const Eigen::MatrixXd& x) { return (x.array() * x.array() * a.array()).sum(); };
  const auto gradient = [&](const Eigen::MatrixXd& x) { return 2 * x.array() * a.array(); };
  EXPECT_TRUE(check_derivative(bilinear, gradient, Eigen::MatrixXd(a / 3)).ok());

  const auto sines = [](const Eigen::VectorXf& x) { return x.array().sin(); };
  const auto diagonal = [](const Eigen::VectorXf& x) {
    return Eigen::DiagonalMatrix<float, Eigen::Dynamic>(x.array().cos().matrix());
  };
  EXPECT_TRUE(check_derivative(sines, diagonal, Eigen::VectorXf::LinSpaced(4, 0, 1)).ok());
}

TEST(CheckDerivativeOfEigen, FindsAWrongEntryOfASparseJacobian) {
  constexpr int size = 40;
  Eigen::SparseMatrix<double> stiffness(size, size);
  for (int i = 0; i < size; ++i) {
    stiffness.insert(i, i) = 2;
    if (i > 0) stiffness.insert(i, i - 1) = -1;
  }
  const auto residual = [&](const Eigen::VectorXd& u) -> Eigen::VectorXd { return stiffness * u + u.cwiseAbs2(); };
  const auto check = [&](int nonlinear_nodes) {
    const auto jacobian = [&](const Eigen::VectorXd& u) {
      Eigen::SparseMatrix<double> tangent = stiffness;
      for (int i = 0; i < nonlinear_nodes; ++i) tangent.coeffRef(i, i) += 2 * u[i];
      return tangent;
    };
    return check_derivative(residual, jacobian, Eigen::VectorXd::LinSpaced(size, 1, 2));
  };
  EXPECT_TRUE(check(size).ok());
  EXPECT_EQ(check(size - 1).count(Verdict::wrong), 1);
  EXPECT_THAT(to_string(check(size - 1)), ::testing::HasSubstr("[39, 39]  given 2.0000  numerical 6.0000"));
}

TEST(ToEigen, ReadsEveryLayoutInPlace) {
  const NDArray x = counting({3, 4});
  for (const NDArray& view :
       {x, transpose(x), flip(x), x(range(1, 3), range(0, 4, 2)), broadcast_to(x(1), {2, 4}), x(range(0, 0))}) {
    const auto map = to_eigen<const double>(view);
    ASSERT_EQ(Shape({map.rows(), map.cols()}), view.shape());
    const Eigen::MatrixXd copied = map;
    for (int i = 0; i < map.size(); ++i) EXPECT_EQ(copied(i / map.cols(), i % map.cols()), values(view)[i]);
    EXPECT_EQ(map.sum(), sum(view).item<double>());
    EXPECT_EQ(map.data(), (view.accessor<const double, 2>().data()));
  }
}

TEST(ToEigen, WritesThroughToTheArray) {
  const NDArray x = counting({2, 3});
  to_eigen<double, 1>(x(all(), 1)) = Eigen::Vector2d(-1, -2);
  to_eigen<double>(transpose(x)).row(0) *= 10;
  EXPECT_THAT(x, Are({0, -1, 2, 30, -2, 5}));
  auto first = to_eigen<double, 1>(x(0));
  first = to_eigen<double, 1>(x(1));
  EXPECT_THAT(x, Are({30, -2, 5, 30, -2, 5}));
}

TEST(ToEigen, KeepsATemporaryAndAWorkspacesMemoryAlive) {
  Workspace workspace("w");
  const auto made = [&](double value) {
    const auto scope = workspace.open();
    return to_eigen<const double>(full({20, 20}, value));
  };
  const auto ones = made(1), twos = made(2);
  EXPECT_EQ(ones.sum(), 400);
  EXPECT_EQ(twos.sum(), 800);
}

TEST(ToEigen, RefusesWhatDoesNotFit) {
  const double fixed[] = {1, 2};
  EXPECT_THAT(error_of([] { to_eigen<float>(counting({2, 2})); }), Says("to_eigen", "float64, not float32"));
  EXPECT_THAT(error_of([] { to_eigen<double>(counting({2})); }), Says("to_eigen", "rank 2"));
  EXPECT_THAT(error_of([&] { to_eigen<double>(borrow(fixed, {1, 2})); }), Says("to_eigen", "read-only"));
  EXPECT_THAT(error_of([] { to_eigen<double>(broadcast_to(scalar(1.0), {2, 2})); }), Says("to_eigen", "broadcast"));
  EXPECT_THAT(error_of([] { to_eigen<double>(NDArray()); }), Says("to_eigen", "undefined"));
}

TEST(ToEigen, ALaterWriteDoesNotChangeWhatATapeSaved) {
  const NDArray x = counting({2}), w = array({2.0, 3.0});
  auto map = to_eigen<double, 1>(w);
  Tape tape;
  tape.watch(x);
  const NDArray y = x * w;
  map.setZero();
  EXPECT_THAT(tape.gradient(y, x), Are({2, 3}));
}

TEST(FromEigen, SharesMatricesBlocksAndVectors) {
  Eigen::MatrixXd m{{1, 2, 3}, {4, 5, 6}};
  EXPECT_THAT(from_eigen(m), Are({2, 3}, {1, 2, 3, 4, 5, 6}));
  EXPECT_THAT(from_eigen(m.transpose()), Are({3, 2}, {1, 4, 2, 5, 3, 6}));
  EXPECT_THAT(from_eigen(m.row(1)), Are({3}, {4, 5, 6}));
  EXPECT_THAT(from_eigen(m.diagonal()), Are({2}, {1, 5}));
  from_eigen(m.rightCols(2)) *= -1;
  EXPECT_EQ(m, (Eigen::MatrixXd{{1, -2, -3}, {4, -5, -6}}));
  Eigen::Array<int, 2, 2, Eigen::RowMajor> counts{{1, 2}, {3, 4}};
  EXPECT_TRUE(from_eigen(counts).is_contiguous());
  EXPECT_EQ(from_eigen(counts).dtype(), DType::int32);
}

TEST(FromEigen, ConstIsReadOnly) {
  const Eigen::Matrix2f m = Eigen::Matrix2f::Identity();
  EXPECT_THAT(error_of([&] { from_eigen(m) += 1; }), testing::HasSubstr("read-only"));
  EXPECT_THAT(error_of([&] { from_eigen(m.col(0)) += 1; }), testing::HasSubstr("read-only"));
}

TEST(FromEigen, TakesOverATemporaryWithoutACopy) {
  Eigen::VectorXd v = Eigen::VectorXd::LinSpaced(3, 0, 2);
  const double* memory = v.data();
  const NDArray x = from_eigen(std::move(v)), fixed = from_eigen(Eigen::Vector2d(7, 8));
  const NDArray back = from_eigen(to_eigen<double>(flip(counting({2, 2}))));
  EXPECT_EQ(x.data<double>(), memory);
  EXPECT_THAT(x, Are({0, 1, 2}));
  EXPECT_THAT(fixed, Are({7, 8}));
  EXPECT_THAT(back, Are({3, 2, 1, 0}));
  EXPECT_EQ(from_eigen(Eigen::MatrixXf(0, 3)).shape(), Shape({0, 3}));
}

}  // namespace
}  // namespace ndtape::test
