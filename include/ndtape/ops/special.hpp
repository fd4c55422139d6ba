#pragma once

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

/// 1 - erf(x), accurate where that is small.
NDArray erfc(Operand x);

/// The logarithm of the gamma function's magnitude, and its first and its (order + 1)th derivative.
NDArray lgamma(Operand x);
NDArray digamma(Operand x);
NDArray polygamma(int order, Operand x);

/// sin(πx) / (πx), with its true value and derivatives at 0.
NDArray sinc(Operand x);

}  // namespace ndtape
