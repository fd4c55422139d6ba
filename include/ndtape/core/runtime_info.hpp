#pragma once

#include <string>

namespace ndtape {

/// What the library runs on, for logs and bug reports. The texts are for people, and their wording may change.
struct RuntimeInfo {
  /// The library's version, such as "0.1.0".
  std::string version;
  /// The instruction set that the kernels use on this processor, such as "AVX2".
  std::string simd;
  /// The BLAS library, and which matrix products use it.
  std::string blas;
  /// The same as `num_threads()`.
  int threads = 1;
};

/// Describes the library as it is set up now.
RuntimeInfo runtime_info();

}  // namespace ndtape
