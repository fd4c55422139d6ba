// ops/signals.hpp, and the helpers of ops/fft.hpp.

#include <algorithm>
#include <cmath>

#include "backends/table_numerical.hpp"
#include "ndtape/ops/fft.hpp"
#include "ndtape/ops/ranking.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ndtape/ops/signals.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

/// All but the last entry along an axis, or all but the first.
NDArray ends_of_gaps(const NDArray& x, int axis, bool later) {
  const std::int64_t size = x.shape()[axis];
  return size == 0 ? x : narrow(x, normalize_axis(axis, x.rank()), later ? 1 : 0, size - 1);
}

void require_vector(std::string_view what, const NDArray& x, bool may_be_empty) {
  if (x.rank() != 1 || (x.shape()[0] == 0 && !may_be_empty))
    refuse("{} must be a vector{}, not {}", what, may_be_empty ? "" : " of one or more", x.shape());
}

struct Diff : Definition {
  static constexpr std::string_view name = "diff";
  struct Params {
    std::int64_t n = 1;
    int axis = -1;
    void fields(Fields& field) {
      field("n", n);
      field("axis", axis);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    if (p.n < 0) refuse("n is {}, and must be 0 or more", p.n);
    const std::int64_t size = in[0].shape()[normalize_axis(p.axis, in[0].rank())];
    return with_size(in[0].shape(), p.axis, size == unknown_size ? size : std::max<std::int64_t>(size - p.n, 0));
  }
  static NDArray compose(Inputs in, const Params& p) {
    if (p.n == 0) return in[0].copy();
    if (in[0].size() == 0) return zeros(shape(in, p), in[0].dtype());
    NDArray x = at_least_float32(in[0]);
    for (std::int64_t turn = 0; turn < p.n && x.size() > 0; ++turn) {
      const NDArray earlier = ends_of_gaps(x, p.axis, false), later = ends_of_gaps(x, p.axis, true);
      x = x.dtype() == DType::boolean ? later != earlier : later - earlier;
    }
    return in_dtype(x, in[0].dtype());
  }
};

struct Trapezoid : OnInexact {
  static constexpr std::string_view name = "trapezoid";
  static constexpr Arity arity{1, 2};
  struct Params : TrapezoidOptions {
    void fields(Fields& field) {
      field("dx", dx);
      field("axis", axis);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    const Shape& y = in[0].shape();
    Shape others = without_axis(y, p.axis);
    if (in.size() == 1) return others;
    const Shape& x = in[1].shape();
    if ((x.rank() != 1 && x.rank() != y.rank()) || !sizes_agree(x[x.rank() == 1 ? 0 : p.axis], y[p.axis]))
      refuse("positions of {} do not fit axis {} of {}", x, p.axis, y);
    return x.rank() == 1 ? others : broadcast_shapes(others, without_axis(x, p.axis));
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray y = in_double(moveaxis(in[0], p.axis, -1));
    const NDArray widths =
        in.size() == 1 ? scalar(p.dx) : diff(in_double(in[1].rank() == 1 ? in[1] : moveaxis(in[1], p.axis, -1)));
    return in_dtype(sum((ends_of_gaps(y, -1, false) * 0.5 + ends_of_gaps(y, -1, true) * 0.5) * widths, -1),
                    in[0].dtype());
  }
};

struct Interp : OnFloats {
  static constexpr std::string_view name = "interp";
  static constexpr Arity arity{3};
  struct Params : InterpOptions {
    void fields(Fields& field) {
      field("left", left);
      field("right", right);
    }
  };
  static Shape shape(Inputs in, const Params&) {
    require_vector("xp", in[1], false);
    agreed_shape("xp", in[1].shape(), "fp", in[2].shape());
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    const std::int64_t last = in[1].size() - 1;
    const NDArray x = in_double(in[0]), fp = in_double(in[2]);
    const NDArray xp = provided(ends_of_gaps(in[1], 0, true) >= ends_of_gaps(in[1], 0, false),
                                "xp must not fall or hold NaN", in_double(in[1]));
    const NDArray next = minimum(maximum(searchsorted(xp, x, {.right = true}), 1), last),
                  previous = maximum(next - 1, 0);
    const NDArray from = take(xp, previous, 0), gap = take(xp, next, 0) - from;
    const NDArray inside =
        lerp(take(fp, previous, 0), take(fp, next, 0), where((gap > 0) | isnan(x), (x - from) / gap, 1));
    const NDArray left = p.left ? scalar(*p.left) : fp(0), right = p.right ? scalar(*p.right) : fp(-1);
    return in_dtype(where(x < xp(0), left, where(x > xp(-1), right, inside)), in[0].dtype());
  }
};

struct ConvolveVectors : Definition {
  static constexpr std::string_view name = "convolve_vectors";
  static constexpr Arity arity{2};
  static constexpr Kinds accepts = numbers;
  struct Params {
    ConvolveMode mode = ConvolveMode::full;
    void fields(Fields& field) {
      static constexpr std::string_view names[] = {"full", "same", "valid"};
      field.choice("mode", mode, names);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    for (const int i : {0, 1}) require_vector("each array", in[i], false);
    const auto [shorter, longer] = std::minmax({in[0].shape()[0], in[1].shape()[0]});
    if (shorter == unknown_size) return {unknown_size};
    return {longer + (p.mode == ConvolveMode::full ? shorter - 1 : p.mode == ConvolveMode::same ? 0 : 1 - shorter)};
  }
  /// The full convolution with the taps from `begin` to `end`, summed pairwise.
  static NDArray terms(const NDArray& signal, const NDArray& taps, std::int64_t begin, std::int64_t end) {
    if (end - begin == 1) return signal * taps(begin);
    const std::int64_t middle = (begin + end) / 2;
    return pad(terms(signal, taps, begin, middle), {0}, {end - middle}) +
           pad(terms(signal, taps, middle, end), {middle - begin}, {0});
  }
  static NDArray compose(Inputs in, const Params& p) {
    const int longer = in[0].size() >= in[1].size() ? 0 : 1;
    const NDArray whole = terms(in[longer], in[1 - longer], 0, in[1 - longer].size());
    const std::int64_t count = shape(in, p)[0];
    return count == whole.size() ? whole : narrow(whole, 0, (whole.size() - count) / 2, count).copy();
  }
};

struct Polyval : Definition {
  static constexpr std::string_view name = "polyval";
  static constexpr Arity arity{2};
  static constexpr Kinds accepts = numbers;
  static Shape shape(Inputs in, const Params&) {
    require_vector("the coefficients", in[0], true);
    return in[1].shape();
  }
  static NDArray compose(Inputs in, const Params&) {
    if (in[0].size() == 0) return zeros_like(in[1]);
    const NDArray x = is_inexact(in[1].dtype()) ? in_double(in[1]) : in[1];
    NDArray y = zeros_like(x) + in[0](0);
    for (std::int64_t i = 1; i < in[0].size(); ++i) y = std::move(y) * x + in[0](i);
    return in_dtype(y, in[1].dtype());
  }
};

template <bool Inverse> struct FftShift : Definition {
  static constexpr std::string_view name = Inverse ? "ifftshift" : "fftshift";
  struct Params {
    Axes axes = all();
    void fields(Fields& field) { field("axes", axes); }
  };
  static Shape shape(Inputs in, const Params& p) {
    [[maybe_unused]] const AxisSet each_once(p.axes, in[0].rank());
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    NDArray x = in[0];
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (AxisSet(p.axes, x.rank()).contains(axis)) x = roll(x, x.shape()[axis] / (Inverse ? -2 : 2), axis);
    }
    return shares_storage(x, in[0]) ? x.copy() : x;
  }
};

/// A Hermitian transform is a real one in the other direction.
fft::Options reversed(fft::Options options) {
  if (options.norm != fft::Norm::ortho)
    options.norm = options.norm == fft::Norm::backward ? fft::Norm::forward : fft::Norm::backward;
  return options;
}

NDArray frequencies(std::string_view caller, std::int64_t n, double spacing, DType dtype, bool halved) {
  if (n < 1) fail(caller, "n is {}, and must be 1 or more", n);
  if (spacing == 0 || !std::isfinite(spacing)) fail(caller, "the spacing is {}, and must be finite and not 0", spacing);
  if (!is_floating(dtype)) fail(caller, "frequencies are floating, not {}", dtype);
  return on_behalf_of(caller, [&] {
    const NDArray k = arange(halved ? n / 2 + 1 : n), cycles = halved ? k : where(k > (n - 1) / 2, k - n, k);
    return in_dtype(cycles / (static_cast<double>(n) * spacing), dtype);
  });
}

}  // namespace
}  // namespace detail::ops

using namespace detail;

void detail::add_signal_ops(OpTable& table) {
  using namespace ops;
  add_family(table, OpList<Diff, Trapezoid, Interp, ConvolveVectors, Polyval, FftShift<false>, FftShift<true>>{});
}

NDArray diff(Operand x, std::int64_t n, int axis) { return apply_with<ops::Diff>({n, axis}, std::move(x)); }

NDArray trapezoid(const NDArray& y, const TrapezoidOptions& options) {
  return apply_with<ops::Trapezoid>({options}, y);
}

NDArray trapezoid(const NDArray& y, Operand x, const TrapezoidOptions& options) {
  return apply_with<ops::Trapezoid>({options}, y, std::move(x));
}

NDArray interp(Operand x, const NDArray& xp, const NDArray& fp, const InterpOptions& options) {
  return apply_with<ops::Interp>({options}, std::move(x), xp, fp);
}

NDArray convolve(const NDArray& a, const NDArray& b, ConvolveMode mode) {
  return on_behalf_of("convolve", [&] { return apply_with<ops::ConvolveVectors>({mode}, a, b); });
}

NDArray polyval(const NDArray& coefficients, Operand x) { return apply<ops::Polyval>(coefficients, std::move(x)); }

NDArray fft::hfft(const NDArray& x, const Options& options) {
  return on_behalf_of("hfft", [&] { return irfft(ops::conjugated(x), ops::reversed(options)); });
}

NDArray fft::ihfft(const NDArray& x, const Options& options) {
  return on_behalf_of("ihfft", [&] { return conj(rfft(x, ops::reversed(options))); });
}

NDArray fft::fftfreq(std::int64_t n, double spacing, DType dtype) {
  return ops::frequencies("fftfreq", n, spacing, dtype, false);
}

NDArray fft::rfftfreq(std::int64_t n, double spacing, DType dtype) {
  return ops::frequencies("rfftfreq", n, spacing, dtype, true);
}

NDArray fft::fftshift(const NDArray& x, const Axes& axes) { return apply_with<ops::FftShift<false>>({axes}, x); }
NDArray fft::ifftshift(const NDArray& x, const Axes& axes) { return apply_with<ops::FftShift<true>>({axes}, x); }

}  // namespace ndtape
