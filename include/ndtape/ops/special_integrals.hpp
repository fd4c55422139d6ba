#pragma once

// The normal, gamma and beta distribution functions, their kin, and Bessel's functions. They are defined in
// src/backends/table_special.cpp.

#include "ndtape/core/ndarray.hpp"

namespace ndtape {

/// The inverse of `erf`.
NDArray erfinv(Operand x);
/// exp(x²) · erfc(x), which stays in range where `erfc` underflows.
NDArray erfcx(Operand x);

/// The distribution function of the standard normal, its logarithm, and its inverse. All keep their digits in the
/// tails.
NDArray ndtr(Operand x);
NDArray log_ndtr(Operand x);
NDArray ndtri(Operand p);

/// The regularised lower incomplete gamma function P(a, x), and the x at which it is p.
NDArray gammainc(Operand a, Operand x);
NDArray gammaincinv(Operand a, Operand p);

/// The regularised incomplete beta function Iₓ(a, b).
NDArray betainc(Operand a, Operand b, Operand x);

/// The modified Bessel functions of the first kind, of orders 0 and 1.
NDArray i0(Operand x);
NDArray i1(Operand x);

/// x · log(y), and 0 where x is 0.
NDArray xlogy(Operand x, Operand y);

/// The real cube root.
NDArray cbrt(Operand x);

/// The argument of a complex number, from -π to π.
NDArray angle(Operand z);

}  // namespace ndtape
