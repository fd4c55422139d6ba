#pragma once

// The innermost loops of Fourier transforms. Each lane of a vector holds another signal.

#include <complex>
#include <cstdint>

namespace ndtape::detail::cpu {

/// The largest prime that a length may have as a factor, to be transformed directly.
inline constexpr int largest_radix = 61;

/// Contiguous signals and the place for their transforms, which may be the same.
template <class T> struct Signals {
  const std::complex<T>* in;
  std::complex<T>* out;
  std::int64_t count, length;
  bool inverse;
  T scale;
};

template <class T> struct Butterflies {
  /// How many signals are transformed at once.
  std::int64_t lanes;
  /// `roots` has exp(-2 pi i k / length). With `finer_roots`, which has those of twice the length, each signal is twice
  /// as many real numbers, and gives `length` + 1 frequencies. Returns whether all results are finite.
  bool (*transform)(const Signals<T>& signals, const std::complex<T>* roots, const std::complex<T>* finer_roots);
  /// out = a · b, or a · conj(b). `out` may be `a`.
  void (*multiply)(std::complex<T>* out, const std::complex<T>* a, const std::complex<T>* b, std::int64_t count,
                   bool conjugate);
};

/// The loops of the current SIMD target, for float or double.
template <class T> const Butterflies<T>& butterflies();
template <> const Butterflies<float>& butterflies();
template <> const Butterflies<double>& butterflies();

}  // namespace ndtape::detail::cpu
