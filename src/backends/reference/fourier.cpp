#include <bit>
#include <numbers>
#include <vector>

#include <unsupported/Eigen/FFT>

#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/fft.hpp"

namespace ndtape::detail::reference {
namespace {

using std::int64_t;
using Complex = std::complex<double>;

/// Without the checks for infinities that operator* makes.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// The forward transform of one length. Eigen's takes time in proportion to each prime factor, so a length with a large
/// one becomes a convolution with a chirp, of a length that is a power of two (Bluestein's algorithm).
class Transform {
 public:
  explicit Transform(int64_t length) : length_(length) {
    int64_t rest = length;
    for (const int prime : {2, 3, 5, 7, 11, 13}) {
      while (rest % prime == 0) rest /= prime;
    }
    const auto size =
        static_cast<int64_t>(rest == 1 ? length : std::bit_ceil(2 * static_cast<std::uint64_t>(length) - 1));
    signal_.resize(size);
    spectrum_.resize(size);
    if (rest == 1) return;
    for (int64_t k = 0; k < length; ++k) {
      const auto turns = static_cast<double>(k * k % (2 * length)) / static_cast<double>(length);
      chirp_.push_back(std::polar(1.0, -std::numbers::pi * turns));
      signal_[k] = signal_[(size - k) % size] = std::conj(chirp_[k]) / static_cast<double>(size);
    }
    run();
    filter_ = spectrum_;
  }

  Complex* signal() { return signal_.data(); }

  const Complex* spectrum() {
    if (chirp_.empty()) return run();
    for (int64_t k = 0; k < std::ssize(signal_); ++k) signal_[k] = k < length_ ? times(signal_[k], chirp_[k]) : 0;
    run();
    for (std::size_t k = 0; k < signal_.size(); ++k) signal_[k] = std::conj(times(spectrum_[k], filter_[k]));
    run();
    for (int64_t k = 0; k < length_; ++k) spectrum_[k] = times(std::conj(spectrum_[k]), chirp_[k]);
    return spectrum_.data();
  }

 private:
  const Complex* run() {
    if (length_ == 1) return signal_.data();
    engine_.fwd(spectrum_.data(), signal_.data(), std::ssize(signal_));
    return spectrum_.data();
  }

  int64_t length_;
  Eigen::FFT<double> engine_;
  std::vector<Complex> signal_, spectrum_, chirp_, filter_;
};

/// Writes as many frequencies of each row as the output has room for.
template <class In, class Out> void transform_rows(const KernelCall& call, const DftParams& p) {
  const Dense<In> x(call, 0);
  const int64_t n = call.input(0).shape[-1], kept = call.output().shape[-1];
  Transform transform(n);
  for (int64_t row = 0; row < call.output().size / kept; ++row) {
    std::copy_n(x.begin() + row * n, n, transform.signal());
    const Complex* const y = transform.spectrum();
    // The inverse is the same transform read backwards.
    for (int64_t k = 0; k < kept; ++k)
      call.output().data<Out>()[row * kept + k] = static_cast<Out>(y[p.inverse && k > 0 ? n - k : k] * p.scale);
  }
}

}  // namespace

void add_fourier(const OpTable& table) {
  add_kernel(table, "dft", complex_types,
             []<class T>(T, const KernelCall& call) { transform_rows<T, T>(call, params<DftParams>(call)); });
  add_kernel(table, "real_dft", float_types, []<class T>(T, const KernelCall& call) {
    transform_rows<T, std::complex<T>>(call, {false, params<ops::RealDft::Params>(call).scale});
  });
}

}  // namespace ndtape::detail::reference
