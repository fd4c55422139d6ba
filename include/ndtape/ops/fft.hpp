#pragma once

// Discrete Fourier transforms as NumPy defines them, in n log n time at every length.

#include <cstdint>
#include <optional>

#include "ndtape/core/axes.hpp"
#include "ndtape/core/ndarray.hpp"

namespace ndtape::fft {

/// Which direction divides by n. With `ortho` both divide by its square root.
enum class Norm : std::uint8_t { backward, ortho, forward };

struct Options {
  /// The signal's length, to which the input is cut or padded with zeros.
  std::optional<std::int64_t> size = {};
  int axis = -1;
  Norm norm = Norm::backward;
};

struct NdOptions {
  /// The signal's length along each of the axes.
  Ints sizes = {};
  Axes axes = all();
  Norm norm = Norm::backward;
};

NDArray fft(const NDArray& x, const Options& options = {});
NDArray ifft(const NDArray& x, const Options& options = {});
/// The n / 2 + 1 frequencies of a real signal that are not negative.
NDArray rfft(const NDArray& x, const Options& options = {});
/// The real signal from m such frequencies. Its length is 2 (m - 1) unless `size` is set.
NDArray irfft(const NDArray& x, const Options& options = {});

/// The same over several axes. The real forms halve the last of them.
NDArray fftn(const NDArray& x, const NdOptions& options = {});
NDArray ifftn(const NDArray& x, const NdOptions& options = {});
NDArray rfftn(const NDArray& x, const NdOptions& options = {});
NDArray irfftn(const NDArray& x, const NdOptions& options = {});

}  // namespace ndtape::fft
