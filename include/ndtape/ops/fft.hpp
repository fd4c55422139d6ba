#pragma once

// Discrete Fourier transforms as NumPy defines them, in n log n time at every length.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "ndtape/ops/padding.hpp"

namespace ndtape {

namespace fft {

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

}  // namespace fft

namespace detail {

/// Of the op that transforms along the last axis.
struct DftParams {
  bool inverse = false;
  /// Applied before the result is rounded to its dtype, in which the unscaled one might not fit.
  double scale = 1;
  void fields(Fields& field) {
    field("inverse", inverse);
    field("scale", scale);
  }
};

inline constexpr std::int64_t longest_transform = std::int64_t{1} << 28;

}  // namespace detail

namespace detail::ops {

inline DType complex_type(DType dtype) {
  return promote_types(is_inexact(dtype) ? dtype : DType::float64, DType::complex64);
}

struct Dft : Definition {
  static constexpr std::string_view name = "dft";
  static constexpr Kinds accepts = complexes;
  using Params = DftParams;
  static Shape shape(Inputs in, const Params&) {
    if (in[0].shape()[-1] > longest_transform) refuse("the length {} is above the limit of 2^28", in[0].shape()[-1]);
    return in[0].shape();
  }
  static NDArray gradient(const NDArray& g, const Params& p) { return apply_with<Dft>({!p.inverse, p.scale}, g); }
};

/// `x` cut or padded along its last axis.
inline NDArray with_length(const NDArray& x, std::int64_t length) {
  const std::int64_t missing = length - x.shape()[-1];
  const Ints none_added = Ints::filled(x.rank(), 0);
  return missing > 0 ? pad(x, none_added, with_size(none_added, -1, missing)) : narrow(x, -1, 0, length);
}

/// The first n / 2 + 1 frequencies of real signals along the last axis.
struct RealDft : Definition {
  static constexpr std::string_view name = "real_dft";
  static constexpr Kinds accepts = floats;
  struct Params {
    double scale = 1;
    void fields(Fields& field) { field("scale", scale); }
  };
  static DType compute_type(DType dtype, const Params&) { return is_half(dtype) ? DType::float32 : dtype; }
  static DType result_type(DType dtype) { return complex_type(dtype); }
  static Shape shape(Inputs in, const Params&) {
    const std::int64_t length = Dft::shape(in, {})[-1];
    return with_size(in[0].shape(), -1, length > 0 ? length / 2 + 1 : length);
  }
  static NDArray gradient(const NDArray& g, const LayoutOf<0>& x, const Params& p) {
    return real(apply_with<Dft>({true, p.scale}, with_length(g, x.shape[-1])));
  }
};

struct FourierParams : fft::NdOptions {
  void fields(Fields& field) {
    static constexpr std::string_view norms[] = {"backward", "ortho", "forward"};
    field("sizes", sizes);
    field("axes", axes);
    field.choice("norm", norm, norms);
  }
};

template <bool Inverse, bool Real> struct Fourier : Definition {
  static constexpr std::string_view name = Real ? (Inverse ? "irfftn" : "rfftn") : (Inverse ? "ifftn" : "fftn");
  static constexpr Kinds accepts = Real && !Inverse ? floats : complexes;
  using Params = FourierParams;
  static DType compute_type(DType dtype, const Params&) {
    return Real && !Inverse && !is_complex(dtype) ? real_dtype(complex_type(dtype)) : complex_type(dtype);
  }
  static DType result_type(DType dtype) { return Real && Inverse ? real_dtype(dtype) : complex_type(dtype); }

  /// The axes, and the signal's length along each.
  static std::pair<Ints, Ints> signal(const Shape& x, const Params& p) {
    [[maybe_unused]] const AxisSet each_once(p.axes, x.rank());
    Ints axes = p.axes.list(), lengths = p.sizes;
    for (int axis = 0; p.axes.is_all() && axis < x.rank(); ++axis) axes.push_back(axis);
    if (axes.empty()) refuse("there is no axis to transform in {}", x);
    for (const std::int64_t axis : p.sizes.empty() ? axes : Ints()) lengths.push_back(x[static_cast<int>(axis)]);
    if (Real && Inverse && p.sizes.empty() && lengths[-1] > 0)
      lengths[-1] = 2 * (std::min(lengths[-1], longest_transform) - 1);
    if (lengths.rank() != axes.rank()) refuse("the sizes {} do not fit the axes {}", p.sizes, axes);
    if (!is_concrete(p.sizes) ||
        std::ranges::any_of(lengths, [](std::int64_t n) { return n == 0 || n > longest_transform; }))
      refuse("the signal's lengths are {}, and must be from 1 to 2^28", lengths);
    return {axes, lengths};
  }
  static Shape shape(Inputs in, const Params& p) {
    Shape shape = in[0].shape();
    auto [axes, lengths] = signal(shape, p);
    if (Real && !Inverse && lengths[-1] > 0) lengths[-1] = lengths[-1] / 2 + 1;
    for (int i = 0; i < axes.rank(); ++i) shape[static_cast<int>(axes[i])] = lengths[i];
    return shape;
  }
  static NDArray along_last_axis(const NDArray& x, std::int64_t n, bool halved, fft::Norm norm) {
    const double share = 1 / static_cast<double>(n);
    const double scale = norm == fft::Norm::ortho                   ? std::sqrt(share)
                         : (norm == fft::Norm::backward) == Inverse ? share
                                                                    : 1;
    const auto transformed = [&](const NDArray& z) {
      return apply_with<Dft>({Inverse, scale}, in_dtype(z, complex_type(z.dtype())));
    };
    if (!halved) return transformed(with_length(x, n));
    if (!Inverse) return apply_with<RealDft>({scale}, with_length(x, n));
    const NDArray half = with_length(x, n / 2 + 1);
    return real(transformed(concat({half, conj(flip(narrow(half, -1, 1, (n - 1) / 2), -1))}, -1)));
  }
  static NDArray compose(Inputs in, const Params& p) {
    const auto [axes, lengths] = signal(in[0].shape(), p);
    NDArray y = in[0];
    for (int turn = 0, last = axes.rank() - 1; turn <= last; ++turn) {
      const int i = Inverse ? turn : last - turn, axis = static_cast<int>(axes[i]);
      y = moveaxis(along_last_axis(moveaxis(y, axis, -1), lengths[i], Real && i == last, p.norm), -1, axis);
    }
    return y.contiguous();
  }
};

using FourierOps =
    OpList<Dft, RealDft, Fourier<false, false>, Fourier<true, false>, Fourier<false, true>, Fourier<true, true>>;

template <bool Inverse, bool Real>
NDArray fourier_along_axis(std::string_view caller, const NDArray& x, const fft::Options& o) {
  return on_behalf_of(caller, [&] {
    return apply_with<Fourier<Inverse, Real>>({{o.size ? Ints{*o.size} : Ints(), o.axis, o.norm}}, x);
  });
}

}  // namespace detail::ops

namespace fft {

inline NDArray fft(const NDArray& x, const Options& options = {}) {
  return detail::ops::fourier_along_axis<false, false>("fft", x, options);
}
inline NDArray ifft(const NDArray& x, const Options& options = {}) {
  return detail::ops::fourier_along_axis<true, false>("ifft", x, options);
}

/// The n / 2 + 1 frequencies of a real signal that are not negative.
inline NDArray rfft(const NDArray& x, const Options& options = {}) {
  return detail::ops::fourier_along_axis<false, true>("rfft", x, options);
}

/// The real signal from m such frequencies. Its length is 2 (m - 1) unless `size` is set.
inline NDArray irfft(const NDArray& x, const Options& options = {}) {
  return detail::ops::fourier_along_axis<true, true>("irfft", x, options);
}

/// The real spectrum of a Hermitian signal, from its first half, and that half from the spectrum.
NDArray hfft(const NDArray& x, const Options& options = {});
NDArray ihfft(const NDArray& x, const Options& options = {});

/// The frequencies of what `fft` and `rfft` give for n samples this far apart.
NDArray fftfreq(std::int64_t n, double spacing = 1, DType dtype = DType::float64);
NDArray rfftfreq(std::int64_t n, double spacing = 1, DType dtype = DType::float64);

/// Moves the frequency 0 to the middle of each of the axes, and back.
NDArray fftshift(const NDArray& x, const Axes& axes = all());
NDArray ifftshift(const NDArray& x, const Axes& axes = all());

/// Transforms over several axes. The real forms halve the last of them.
inline NDArray fftn(const NDArray& x, const NdOptions& options = {}) {
  return detail::apply_with<detail::ops::Fourier<false, false>>({options}, x);
}
inline NDArray ifftn(const NDArray& x, const NdOptions& options = {}) {
  return detail::apply_with<detail::ops::Fourier<true, false>>({options}, x);
}
inline NDArray rfftn(const NDArray& x, const NdOptions& options = {}) {
  return detail::apply_with<detail::ops::Fourier<false, true>>({options}, x);
}
inline NDArray irfftn(const NDArray& x, const NdOptions& options = {}) {
  return detail::apply_with<detail::ops::Fourier<true, true>>({options}, x);
}

}  // namespace fft
}  // namespace ndtape
