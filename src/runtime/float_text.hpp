#pragma once

#include <complex>
#include <string>
#include <vector>

#include "ndtape/core/print.hpp"

namespace ndtape::detail {

/// Numbers of a real floating dtype as words of one width and one notation, with their points aligned.
std::vector<std::string> aligned_floats(const std::vector<double>& values, DType dtype, NumberStyle style,
                                        bool plus_sign);

/// The element of a floating or complex array of rank 0, which NumPy writes as Python writes a number.
std::string lone_number(std::complex<double> value, DType dtype, NumberStyle style);

}  // namespace ndtape::detail
