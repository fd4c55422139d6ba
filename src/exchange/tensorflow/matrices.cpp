// Products, linear algebra and Fourier transforms.

#include "exchange/tensorflow/mappings.hpp"
#include "ndtape/ops/contractions.hpp"
#include "ndtape/ops/fft.hpp"
#include "ndtape/ops/linalg.hpp"
#include "ndtape/ops/rearranging.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

NDArray adjoint_if(bool wanted, const NDArray& x) { return wanted ? ops::conjugated(swapaxes(x, -2, -1)) : x; }

Arrays product(Node& node) {
  // These tell TensorFlow's compiler that an input is a gradient.
  node.attrs.ignore({"grad_a", "grad_b"});
  const auto operand = [&](int input, std::string_view flag) {
    if (node[input].rank() >= 0) require_rank(node[input], 2, 2);
    return node.attrs.flag(flag, false) ? swapaxes(node[input], 0, 1) : node[input];
  };
  return {matmul(operand(0, "transpose_a"), operand(1, "transpose_b"))};
}

Arrays batch_product(Node& node) {
  node.attrs.ignore({"grad_x", "grad_y", "Ta", "Tb"});
  const DType dtype = dtype_attribute(node.attrs, "Tout", node[0].dtype());
  return {matmul(adjoint_if(node.attrs.flag("adj_x", false), in_dtype(node[0], dtype)),
                 adjoint_if(node.attrs.flag("adj_y", false), in_dtype(node[1], dtype)))};
}

Arrays einstein_sum(Node& node) {
  const std::string_view equation = node.attrs.text("equation");
  for (const NDArray& x : node.inputs) Node::rank(x);
  return {in_dtype(einsum(equation, node.inputs), node[0].dtype())};
}

/// For each entry of a matrix of `x`, how far above the diagonal it lies.
NDArray heights(const NDArray& x) {
  require_rank(x, 2);
  return arange(x.shape()[-1]) - expand_dims(arange(x.shape()[-2]), 1);
}

Arrays band_part(Node& node) {
  wait_for_run(node, {node[0]});
  const NDArray height = heights(node[0]);
  return {where(((node[1] < 0) | (-height <= node[1])) & ((node[2] < 0) | (height <= node[2])), node[0],
                zeros({}, node[0].dtype()))};
}

/// The later versions of the diagonal ops can take a band, of which one diagonal is supported.
int64_t diagonal_offset(Node& node, int input) {
  node.attrs.ignore({"align"});
  if (!node.has(input)) return 0;
  const Ints band = node.ints(input);
  if (band.empty() || band.rank() > 2 || band[0] != band[-1]) unsupported("several diagonals");
  if (band[0] < -(1 << 30) || band[0] > 1 << 30) refuse("the diagonal {} is out of range", band[0]);
  return band[0];
}

/// `x` with `values` on a diagonal.
NDArray with_diagonal(const NDArray& x, const NDArray& values, int64_t offset) {
  const NDArray chosen = heights(x) == offset;
  ops::agreed_shape("the diagonal", diagonal(x, {offset, -2, -1}).shape(), "its values", values.shape());
  const int64_t along = x.shape()[offset >= 0 ? -2 : -1];
  const NDArray padded = pad(values, Ints::filled(values.rank(), 0),
                             ops::with_size(Ints::filled(values.rank(), 0), -1, along - values.shape()[-1]));
  return where(chosen, expand_dims(padded, offset >= 0 ? -1 : -2), x);
}

Arrays matrix_from_diagonal(Node& node) {
  const NDArray& values = node[0];
  if (!node.has(1)) return {diag_embed(values)};
  const int64_t offset = diagonal_offset(node, 1);
  wait_for_run(node, {{of_rank(values.rank() < 0 ? -1 : values.rank() + 1), values.dtype()}});
  const int64_t length = Node::size(values, -1);
  int64_t rows = node.integer(2), columns = node.integer(3);
  if (rows < 0 && columns < 0) rows = columns = length + std::abs(offset);
  if (rows < 0) rows = length + std::max<int64_t>(-offset, 0);
  if (columns < 0) columns = length + std::max<int64_t>(offset, 0);
  return {with_diagonal(broadcast_to(node[4], joined(ops::without_axis(values.shape(), -1), {rows, columns})), values,
                        offset)};
}

Arrays set_diagonal(Node& node) {
  expect(node, {node[0]});
  const int64_t offset = diagonal_offset(node, 2);
  wait_for_run(node, {node[0]});
  return {with_diagonal(node[0], node[1], offset)};
}

Arrays tensor_from_diagonal(Node& node) {
  const Shape& shape = Node::shape(node[0]);
  return {reshape(diag_embed(flatten(node[0])), joined(shape, shape))};
}

Arrays diagonal_of_tensor(Node& node) {
  const Shape half = sub_shape(Node::shape(node[0]), 0, node[0].rank() / 2);
  ops::agreed_shape("the input", node[0].shape(), "its first half twice", joined(half, half));
  return {reshape(diagonal(reshape(node[0], {element_count(half), element_count(half)})), half)};
}

/// Cholesky and SelfAdjointEigV2 read only the lower triangle.
NDArray from_lower(const NDArray& x) { return tril(x) + adjoint_if(true, tril(x, -1)); }

Arrays triangular_solve(Node& node) {
  const bool adjoint = node.attrs.flag("adjoint", false), lower = node.attrs.flag("lower", true);
  return {linalg::solve_triangular(adjoint_if(adjoint, node[0]), node[1], {.upper = lower == adjoint})};
}

/// Says that there are outputs with so many axes fewer than the input, and waits for its rank.
void expect_factors(Node& node, std::initializer_list<int> fewer, std::optional<DType> last = {}) {
  std::vector<ArraySpec> outputs;
  for (const int count : fewer) outputs.emplace_back(of_rank(node[0].rank() - count), node[0].dtype());
  if (last) outputs.back().dtype = *last;
  expect(node, outputs);
  require_rank(node[0], 2);
}

Arrays log_determinant(Node& node) {
  expect_factors(node, {2, 2});
  const linalg::SlogdetResult result = linalg::slogdet(node[0]);
  return {result.sign, in_dtype(result.log_abs, node[0].dtype())};
}

Arrays lu_factors(Node& node) {
  const DType dtype = index_type(node, "output_idx_type");
  expect_factors(node, {0, 1}, dtype);
  const linalg::LuResult result = linalg::lu(node[0]);
  return {tril(result.lower, -1) + result.upper, in_dtype(result.rows, dtype)};
}

Arrays qr_factors(Node& node) {
  const bool full = node.attrs.flag("full_matrices", false);
  expect_factors(node, {0, 0});
  const linalg::QrResult result = linalg::qr(node[0], {full});
  return {result.q, result.r};
}

Arrays singular_values(Node& node) {
  const bool has_vectors = node.attrs.flag("compute_uv", true), full = node.attrs.flag("full_matrices", false);
  has_vectors ? expect_factors(node, {1, 0, 0}) : expect_factors(node, {1});
  const linalg::SvdResult result = linalg::svd(node[0], {full && has_vectors});
  const NDArray values = in_dtype(result.s, node[0].dtype());
  return has_vectors ? Arrays{values, result.u, adjoint_if(true, result.vh)} : Arrays{values};
}

Arrays eigenvalues(Node& node) {
  const bool has_vectors = node.attrs.flag("compute_v", true);
  has_vectors ? expect_factors(node, {1, 0}) : expect_factors(node, {1});
  const linalg::EighResult result = linalg::eigh(from_lower(node[0]));
  const NDArray values = in_dtype(result.values, node[0].dtype());
  return has_vectors ? Arrays{values, result.vectors} : Arrays{values};
}

/// Over the last axes. The real transforms have their lengths in a second input.
template <NDArray (*F)(const NDArray&, const fft::NdOptions&), int Count> Arrays fourier(Node& node) {
  node.attrs.ignore({"Tcomplex", "Treal"});
  const DType given = node[0].dtype(), widened = given == DType::float64 ? DType::complex128 : DType::complex64;
  expect(node, {{of_rank(node[0].rank()), !node.has(1) ? given : is_complex(given) ? real_dtype(given) : widened}});
  return {F(node[0], {node.has(1) ? node.ints(1) : Ints(), sub_shape({-3, -2, -1}, 3 - Count, 3)})};
}

Arrays diagonal_part(Node& node) { return {diagonal(node[0], {diagonal_offset(node, 1), -2, -1})}; }

constexpr Entry matrix_entries[] = {
    {"MatMul", product},
    {"BatchMatMul", batch_product},
    {"BatchMatMulV2", batch_product},
    {"BatchMatMulV3", batch_product},
    {"Einsum", rounded_once<einstein_sum>},
    {"Cross", [](Node& n) -> Arrays { return {cross(n[0], n[1])}; }},
    {"Diag", tensor_from_diagonal},
    {"DiagPart", diagonal_of_tensor},
    {"MatrixBandPart", band_part},
    {"MatrixDiag", matrix_from_diagonal},
    {"MatrixDiagV2", matrix_from_diagonal},
    {"MatrixDiagV3", matrix_from_diagonal},
    {"MatrixDiagPart", diagonal_part},
    {"MatrixDiagPartV2", diagonal_part},
    {"MatrixDiagPartV3", diagonal_part},
    {"MatrixSetDiag", set_diagonal},
    {"MatrixSetDiagV2", set_diagonal},
    {"MatrixSetDiagV3", set_diagonal},
    {"MatrixDeterminant", [](Node& n) -> Arrays { return {linalg::det(n[0])}; }},
    {"LogMatrixDeterminant", log_determinant},
    {"MatrixInverse",
     [](Node& n) -> Arrays { return {linalg::inv(adjoint_if(n.attrs.flag("adjoint", false), n[0]))}; }},
    {"MatrixSolve",
     [](Node& n) -> Arrays { return {linalg::solve(adjoint_if(n.attrs.flag("adjoint", false), n[0]), n[1])}; }},
    {"MatrixTriangularSolve", triangular_solve},
    {"Cholesky", [](Node& n) -> Arrays { return {linalg::cholesky(from_lower(n[0]))}; }},
    {"Lu", lu_factors},
    {"Qr", qr_factors},
    {"Svd", singular_values},
    {"SelfAdjointEigV2", eigenvalues},
    {"FFT", fourier<fft::fftn, 1>},
    {"FFT2D", fourier<fft::fftn, 2>},
    {"FFT3D", fourier<fft::fftn, 3>},
    {"IFFT", fourier<fft::ifftn, 1>},
    {"IFFT2D", fourier<fft::ifftn, 2>},
    {"IFFT3D", fourier<fft::ifftn, 3>},
    {"RFFT", fourier<fft::rfftn, 1>},
    {"RFFT2D", fourier<fft::rfftn, 2>},
    {"IRFFT", fourier<fft::irfftn, 1>},
    {"IRFFT2D", fourier<fft::irfftn, 2>},
};

}  // namespace

Entries matrix_mappings() { return matrix_entries; }

}  // namespace ndtape::detail::importing::tensorflow
