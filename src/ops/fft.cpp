#include "ndtape/ops/fft.hpp"

#include <cmath>

#include "backends/fourier.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

DType complex_type(DType dtype) { return promote_types(is_inexact(dtype) ? dtype : DType::float64, DType::complex64); }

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

struct FourierParams : fft::NdOptions {
  void fields(Fields& field) {
    static constexpr std::string_view norms[] = {"backward", "ortho", "forward"};
    field("sizes", sizes);
    field("axes", axes);
    field.choice("norm", norm, norms);
  }
};

/// `x` cut or padded along its last axis.
NDArray with_length(const NDArray& x, int64_t length) {
  const int64_t missing = length - x.shape()[-1];
  const Ints none_added = Ints::filled(x.rank(), 0);
  return missing > 0 ? pad(x, none_added, with_size(none_added, -1, missing)) : narrow(x, -1, 0, length);
}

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
    for (const int64_t axis : p.sizes.empty() ? axes : Ints()) lengths.push_back(x[static_cast<int>(axis)]);
    if (Real && Inverse && p.sizes.empty() && lengths[-1] > 0)
      lengths[-1] = 2 * (std::min(lengths[-1], longest_transform) - 1);
    if (lengths.rank() != axes.rank()) refuse("the sizes {} do not fit the axes {}", p.sizes, axes);
    if (!is_concrete(p.sizes) ||
        std::ranges::any_of(lengths, [](int64_t n) { return n == 0 || n > longest_transform; }))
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
  static NDArray along_last_axis(const NDArray& x, int64_t n, bool halved, fft::Norm norm) {
    const double share = 1 / static_cast<double>(n);
    const double scale = norm == fft::Norm::ortho                   ? std::sqrt(share)
                         : (norm == fft::Norm::backward) == Inverse ? share
                                                                    : 1;
    const auto transformed = [&](const NDArray& z) {
      return apply_with<Dft>({Inverse, scale}, in_dtype(z, complex_type(z.dtype())));
    };
    if (!halved) return transformed(with_length(x, n));
    if (!Inverse) return narrow(transformed(with_length(x, n)), -1, 0, n / 2 + 1);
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

template <bool Inverse, bool Real> NDArray along_one(std::string_view caller, const NDArray& x, const fft::Options& o) {
  return on_behalf_of(caller, [&] {
    return apply_with<Fourier<Inverse, Real>>({{o.size ? Ints{*o.size} : Ints(), o.axis, o.norm}}, x);
  });
}

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_fourier_ops(OpTable& table) {
  add_family(table,
             OpList<Dft, Fourier<false, false>, Fourier<true, false>, Fourier<false, true>, Fourier<true, true>>{});
  reference::add_fourier(table);
}

namespace fft {

NDArray fft(const NDArray& x, const Options& options) { return along_one<false, false>("fft", x, options); }
NDArray ifft(const NDArray& x, const Options& options) { return along_one<true, false>("ifft", x, options); }
NDArray rfft(const NDArray& x, const Options& options) { return along_one<false, true>("rfft", x, options); }
NDArray irfft(const NDArray& x, const Options& options) { return along_one<true, true>("irfft", x, options); }

NDArray fftn(const NDArray& x, const NdOptions& options) { return apply_with<Fourier<false, false>>({options}, x); }
NDArray ifftn(const NDArray& x, const NdOptions& options) { return apply_with<Fourier<true, false>>({options}, x); }
NDArray rfftn(const NDArray& x, const NdOptions& options) { return apply_with<Fourier<false, true>>({options}, x); }
NDArray irfftn(const NDArray& x, const NdOptions& options) { return apply_with<Fourier<true, true>>({options}, x); }

}  // namespace fft
}  // namespace ndtape
