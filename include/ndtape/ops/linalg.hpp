#pragma once

// The namespace `linalg`. The last two axes hold the matrices, and the others are a batch. A right-hand side of rank 1
// is a vector.

#include "ndtape/ops/decompositions.hpp"
#include "ndtape/ops/determinants.hpp"
#include "ndtape/ops/general_matrices.hpp"
#include "ndtape/ops/least_squares.hpp"
#include "ndtape/ops/linear_systems.hpp"
#include "ndtape/ops/matrix_functions.hpp"
#include "ndtape/ops/spectral.hpp"
#include "ndtape/ops/vector_products.hpp"
