#include "backends/table_numerical.hpp"
#include "ndtape/ops/contractions.hpp"
#include "ndtape/ops/decompositions.hpp"
#include "ndtape/ops/determinants.hpp"
#include "ndtape/ops/einsum.hpp"
#include "ndtape/ops/fft.hpp"
#include "ndtape/ops/least_squares.hpp"
#include "ndtape/ops/linear_systems.hpp"
#include "ndtape/ops/matrix_functions.hpp"
#include "ndtape/ops/special.hpp"
#include "ndtape/ops/spectral.hpp"

namespace ndtape::detail {

void add_linalg_ops(OpTable& table) {
  using namespace ops;
  add_ops<ContractionOps, DecompositionOps, DeterminantOps, EinsumOps, FourierOps, LeastSquaresOps, LinearSystemOps,
          MatrixFunctionOps, SpectralOps, SpecialOps>(table);
  for (const auto add : {add_descriptive_ops, add_matrix_ops, add_signal_ops, add_special_ops, add_vector_ops})
    add(table);
}

}  // namespace ndtape::detail
