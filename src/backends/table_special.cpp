// ops/special_integrals.hpp, and the draws that invert those functions. Slopes are computed in float64, which they may
// need where the gradient itself fits float32.

#include <numbers>

#include "backends/reference/special_integrals.hpp"
#include "backends/table_numerical.hpp"
#include "ndtape/ops/special.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

NDArray normal_density(const NDArray& x) { return exp(square(x) * -0.5) * (inv_sqrtpi / sqrt2); }

struct Erfinv : FloatFunction<1, floats> {
  static constexpr std::string_view name = "erfinv";
  static NDArray gradient(const NDArray& g, Input<0> x) {
    return times(g, exp(square(erfinv(in_double(x)))) / (2 * inv_sqrtpi));
  }
};

struct Erfcx : WithOrders<Erfcx> {
  static constexpr std::string_view name = "erfcx";
};

struct Ndtr : FloatFunction<1, floats> {
  static constexpr std::string_view name = "ndtr";
  static NDArray gradient(const NDArray& g, Input<0> x) { return times(g, normal_density(in_double(x))); }
};

struct LogNdtr : FloatFunction<1, floats> {
  static constexpr std::string_view name = "log_ndtr";
  static NDArray gradient(const NDArray& g, Input<0> given) {
    const NDArray x = in_double(given);
    return times(g, where(x < 0, sqrt2 * inv_sqrtpi / erfcx(x / -sqrt2), normal_density(x) / ndtr(x)));
  }
};

struct Ndtri : FloatFunction<1, floats> {
  static constexpr std::string_view name = "ndtri";
  static NDArray gradient(const NDArray& g, Input<0> p) { return over(g, normal_density(ndtri(in_double(p)))); }
};

/// `i1` is its first derivative.
struct BesselI0 : WithOrders<BesselI0> {
  static constexpr std::string_view name = "i0";
};

struct Xlogy : FloatFunction<2, floats> {
  static constexpr std::string_view name = "xlogy";
  static NDArray gradient(const NDArray& g, Input<1> y) { return times(g, log(y)); }
  static NDArray gradient1(const NDArray& g, Input<0> x, Input<1> y) {
    return times_ratio(g, x, where((x == 0) & (y == 0), 1, y));
  }
};

struct Cbrt : FloatFunction<1, floats> {
  static constexpr std::string_view name = "cbrt";
  static NDArray gradient(const NDArray& g, Output y) { return over(g, 3 * square(y)); }
};

/// The derivative of a density `by_a` times by one parameter and `by_b` times by another, from those of its logarithm.
NDArray partial_of_density(const NDArray& density, FunctionRef<NDArray(int, int)> of_logarithm, int by_a, int by_b) {
  if (by_a + by_b == 0) return density;
  // Leibniz's rule, for the rest of the derivatives of the first one: the density times that of its logarithm.
  constexpr int choose[4][4] = {{1}, {1, 1}, {1, 2, 1}, {1, 3, 3, 1}};
  const int first_a = by_a > 0 ? 1 : 0, first_b = 1 - first_a, rest_a = by_a - first_a, rest_b = by_b - first_b;
  NDArray total = scalar(0.0);
  for (int i = 0; i <= rest_a; ++i) {
    for (int j = 0; j <= rest_b; ++j) {
      const NDArray lower = partial_of_density(density, of_logarithm, rest_a - i, rest_b - j);
      total = total + times(lower, of_logarithm(first_a + i, first_b + j)) * (choose[rest_a][i] * choose[rest_b][j]);
    }
  }
  return total;
}

template <int Count, class P> struct Incomplete : FloatFunction<Count, floats> {
  using Params = P;
  static void validate(Inputs, const Params& p) {
    if (p.by_a < 0 || p.by_b < 0 || p.by_a > Params::most - p.by_b)
      refuse("it has derivatives by its parameters only up to order {}", Params::most);
  }
};

NDArray gamma_density(const NDArray& a, const NDArray& x) {
  return exp(xlogy(a - 1, where(isinf(x), 1, x)) - x - lgamma(a));
}

struct Gammainc : Incomplete<2, GammaPartialParams> {
  static constexpr std::string_view name = "gammainc";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> x, const Params& p) {
    return times(g, apply_with<Gammainc>({{p.by_a + 1}}, in_double(a), x));
  }
  static NDArray gradient1(const NDArray& g, Input<0> given_a, Input<1> given_x, const Params& p) {
    const NDArray a = in_double(given_a), x = in_double(given_x);
    const auto of_logarithm = [&](int n, int) { return n == 1 ? log(x) - digamma(a) : -polygamma(n - 1, a); };
    return times(g, partial_of_density(gamma_density(a, x), of_logarithm, p.by_a, 0));
  }
};

struct GammaincInverse : FloatFunction<2, floats> {
  static constexpr std::string_view name = "gammaincinv";
  static NDArray precise(const NDArray& x, const NDArray& a, const NDArray& p) {
    return x.dtype() == DType::float64 ? x : gammaincinv(in_double(a), p);
  }
  static NDArray gradient(const NDArray& g, Input<0> given_a, Input<1> p, Output y) {
    const NDArray a = in_double(given_a), x = precise(y, a, p);
    return times(g, -over(apply_with<Gammainc>({{1}}, a, x), gamma_density(a, x)));
  }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> p, Output y) {
    return over(g, gamma_density(in_double(a), precise(y, a, p)));
  }
};

struct Betainc : Incomplete<3, BetaPartialParams> {
  static constexpr std::string_view name = "betainc";
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b, Input<2> x, const Params& p) {
    return times(g, apply_with<Betainc>({{p.by_a + 1, p.by_b}}, in_double(a), b, x));
  }
  static NDArray gradient1(const NDArray& g, Input<0> a, Input<1> b, Input<2> x, const Params& p) {
    return times(g, apply_with<Betainc>({{p.by_a, p.by_b + 1}}, in_double(a), b, x));
  }
  static NDArray gradient2(const NDArray& g, Input<0> given_a, Input<1> given_b, Input<2> given_x, const Params& p) {
    const NDArray a = in_double(given_a), b = in_double(given_b), x = in_double(given_x);
    const auto of_logarithm = [&](int by_a, int by_b) {
      const int n = by_a + by_b - 1;
      const NDArray shared = polygamma(n, a + b);
      if (by_a > 0 && by_b > 0) return shared;
      const NDArray both = shared - polygamma(n, by_a > 0 ? a : b);
      return n > 0 ? both : both + (by_a > 0 ? log(x) : log1p(-x));
    };
    const NDArray of_rest = where(x < 1, (b - 1) * log1p(-x), xlogy(b - 1, 1 - x));
    const NDArray density = exp(xlogy(a - 1, x) + of_rest + lgamma(a + b) - lgamma(a) - lgamma(b));
    return times(g, partial_of_density(density, of_logarithm, p.by_a, p.by_b));
  }
};

/// The least count at which the Poisson distribution of input 0 reaches the probability in input 1.
struct PoissonQuantile : FloatFunction<2, floats> {
  static constexpr std::string_view name = "poisson_quantile";
  static constexpr bool flat = true;
  static DType result_type(DType) { return DType::int64; }
};

/// A draw that inverts a distribution function, and so is differentiated by its parameters.
class Inversion {
 public:
  Inversion(random::Generator& generator, const Shape& shape) : generator_(generator), shape_(checked_shape(shape)) {}

  NDArray parameter(std::string_view name, const Operand& given, bool may_be_zero) {
    const NDArray x = in_double(array_of(given));
    if (is_complex(x.dtype())) refuse("{} must be real, not {}", name, operand_dtype(given));
    if (!shapes_agree(broadcast_shapes(static_shape(x), shape_), shape_))
      refuse("{} has shape {}, which does not broadcast to {}", name, x.shape(), shape_);
    if (const DType dtype = operand_dtype(given); given.array() != nullptr && is_floating(dtype))
      dtype_ = promote_types(dtype_.value_or(dtype), dtype);
    return provided((may_be_zero ? x >= 0 : x > 0) & (x < 1e18),
                    fmt::format("{} must be {} and below 1e18", name, may_be_zero ? "0 or more" : "positive"), x);
  }

  /// Uniform between 0 and 1, and neither.
  NDArray fractions() { return maximum(generator_.uniform(shape_, DType::float64), 0x1p-54); }

  /// The logarithm of a gamma draw, which itself underflows for a small `a`. It is one for a + 1, times u^(1/a).
  NDArray log_gamma(const NDArray& a) {
    const NDArray u = fractions(), z = ndtri(u), b = a + 1, large = b > 1000, root = sqrt(b), zz = square(z);
    // Cornish and Fisher's expansion, which from there on errs by less than 1e-6 of a standard deviation.
    const NDArray expansion = b + z * root + (zz - 1) / 3 + z * (zz - 7) / (36 * root) -
                              (zz * (3 * zz + 7) - 16) / (810 * b) +
                              z * (zz * (9 * zz + 256) - 433) / (38880 * b * root);
    return log(where(large, expansion, gammaincinv(where(large, 1, b), u))) + log(fractions()) / a;
  }

  /// By default in the dtype of the parameters that are arrays.
  NDArray rounded(const NDArray& x, std::optional<DType> wanted) const {
    const DType dtype = wanted.value_or(dtype_.value_or(DType::float32));
    if (!is_floating(dtype)) refuse("it draws floating numbers, not {}", dtype);
    return in_dtype(x, dtype);
  }

 private:
  random::Generator& generator_;
  Shape shape_;
  std::optional<DType> dtype_;
};

}  // namespace
}  // namespace detail::ops

using namespace detail;

void detail::add_special_ops(OpTable& table) {
  using namespace ops;
  add_family(table, OpList<Erfinv, Erfcx, Ndtr, LogNdtr, Ndtri, BesselI0, Xlogy, Cbrt, Gammainc, GammaincInverse,
                           Betainc, PoissonQuantile>{});
}

NDArray erfinv(Operand x) { return apply<ops::Erfinv>(std::move(x)); }
NDArray erfcx(Operand x) { return apply_with<ops::Erfcx>({}, std::move(x)); }
NDArray ndtr(Operand x) { return apply<ops::Ndtr>(std::move(x)); }
NDArray log_ndtr(Operand x) { return apply<ops::LogNdtr>(std::move(x)); }
NDArray ndtri(Operand p) { return apply<ops::Ndtri>(std::move(p)); }
NDArray gammainc(Operand a, Operand x) { return apply_with<ops::Gammainc>({}, std::move(a), std::move(x)); }
NDArray gammaincinv(Operand a, Operand p) { return apply<ops::GammaincInverse>(std::move(a), std::move(p)); }
NDArray i0(Operand x) { return apply_with<ops::BesselI0>({}, std::move(x)); }
NDArray xlogy(Operand x, Operand y) { return apply<ops::Xlogy>(std::move(x), std::move(y)); }
NDArray cbrt(Operand x) { return apply<ops::Cbrt>(std::move(x)); }

NDArray betainc(Operand a, Operand b, Operand x) {
  return apply_with<ops::Betainc>({}, std::move(a), std::move(b), std::move(x));
}

NDArray i1(Operand x) {
  return on_behalf_of("i1", [&] { return apply_with<ops::BesselI0>({1}, std::move(x)); });
}

NDArray angle(Operand z) {
  return on_behalf_of("angle", [&] { return atan2(imag(z), real(z)); });
}

NDArray random::Generator::gamma(Operand a, const Shape& shape, std::optional<DType> dtype) {
  return on_behalf_of("gamma", [&] {
    ops::Inversion draw(*this, shape);
    return draw.rounded(exp(draw.log_gamma(draw.parameter("a", a, false))), dtype);
  });
}

NDArray random::Generator::beta(Operand a, Operand b, const Shape& shape, std::optional<DType> dtype) {
  return on_behalf_of("beta", [&] {
    ops::Inversion draw(*this, shape);
    const NDArray first = draw.parameter("a", a, false), second = draw.parameter("b", b, false);
    const NDArray share = draw.log_gamma(first);
    return draw.rounded(sigmoid(share - draw.log_gamma(second)), dtype);
  });
}

NDArray random::Generator::poisson(Operand rate, const Shape& shape, DType dtype) {
  return on_behalf_of("poisson", [&] {
    ops::Inversion draw(*this, shape);
    const NDArray checked = draw.parameter("the rate", rate, true);
    const NDArray counts = apply<ops::PoissonQuantile>(checked, draw.fractions()), y = ops::in_dtype(counts, dtype);
    return is_inexact(dtype) ? y : ops::provided(y == counts, fmt::format("a count does not fit {}", dtype), y);
  });
}

}  // namespace ndtape
