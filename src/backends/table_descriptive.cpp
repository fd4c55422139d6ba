// ops/descriptive.hpp.

#include <algorithm>
#include <cmath>

#include "backends/table_numerical.hpp"
#include "ndtape/ops/descriptive.hpp"
#include "ndtape/ops/signals.hpp"
#include "ndtape/ops/sorting.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

struct CountNonzero : Reduction {
  static constexpr std::string_view name = "count_nonzero";
  static DType result_type(DType) { return DType::int64; }
  static NDArray compose(Inputs in, const Params& p) { return apply_with<Sum>(p, in[0].astype(DType::boolean)); }
};

NDArray without_nan(const NDArray& x) { return is_inexact(x.dtype()) ? where(isnan(x), 0, x) : x; }

struct NanSum : Reduction {
  static constexpr std::string_view name = "nansum";
  static DType result_type(DType dtype) { return total_type(dtype); }
  static NDArray compose(Inputs in, const Params& p) { return apply_with<Sum>(p, without_nan(in[0])); }
};

struct NanMean : Reduction {
  static constexpr std::string_view name = "nanmean";
  static constexpr Kinds accepts = inexact_kinds;
  static constexpr bool needs_float = true;
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray total = apply_with<Sum>(p, in_double(without_nan(in[0])));
    return in_dtype(total / apply_with<Sum>(p, ~isnan(in[0])), in[0].dtype());
  }
};

struct Quantile : Choice {
  static constexpr std::string_view name = "quantile";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr bool needs_float = true;
  static Shape shape(Inputs in, const Params& p) {
    if (is_complex(in[1].dtype())) refuse("q must be real, not {}", in[1].dtype());
    return joined(in[1].shape(), Choice::shape(in, p));
  }
  static NDArray compose(Inputs in, const Params& p) {
    const AxisSet reduced(p.axes, in[0].rank());
    NDArray x = in[0];
    for (int axis = x.rank() - 1; axis >= 0; --axis) x = reduced.contains(axis) ? moveaxis(x, axis, -1) : x;
    const std::int64_t count = reduced_count(in[0].shape(), p.axes);
    if (count == 0) return zeros(shape(in, p), x.dtype());
    const NDArray sorted = transpose(sort(reshape(x, {x.size() / count, count})));
    const NDArray q = flatten(in_double(in[1]));
    const NDArray place = provided((q >= 0) & (q <= 1), "q must be from 0 to 1", q) * (count - 1);
    const NDArray below = minimum(floor(place).astype(DType::int64), std::max<std::int64_t>(count - 2, 0));
    const NDArray values = lerp(in_double(take(sorted, below, 0)),
                                in_double(take(sorted, minimum(below + 1, count - 1), 0)), as_column(place - below));
    return reshape(where(isnan(sorted(-1)), sorted(-1), in_dtype(values, x.dtype())), shape(in, p));
  }
};

struct Cov : OnInexact {
  static constexpr std::string_view name = "cov";
  struct Params : CovOptions {
    void fields(Fields& field) {
      field("rowvar", rowvar);
      field("correction", correction);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    if (in[0].rank() != 1 && in[0].rank() != 2)
      refuse("an array of {} is neither a vector nor a matrix", in[0].shape());
    return in[0].rank() == 1 ? Shape() : Shape::filled(2, in[0].shape()[p.rowvar ? 0 : 1]);
  }
  static NDArray as_rows(const NDArray& x, bool rowvar) {
    return x.rank() == 1 ? as_row(x) : rowvar ? x : transpose(x);
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray x = in_double(as_rows(in[0], p.rowvar)), rough = x - mean(x, 1, {.keepdims = true});
    // The second pass takes out what rounding left of a large mean.
    const NDArray centred = rough - mean(rough, 1, {.keepdims = true});
    const double freedom = std::max(static_cast<double>(x.shape()[1]) - p.correction, 0.0);
    return reshape(in_dtype(matmul(centred, adjoint(centred)) / freedom, in[0].dtype()), shape(in, p));
  }
};

/// Sums input 0, the weights, into the bins that input 1 chooses.
struct Binning : Definition {
  static constexpr InputSet promoted = InputSet::only(0);
  static DType result_type(DType dtype) { return total_type(dtype); }
  static void check_weights(Inputs in) { agreed_shape("weights", in[0].shape(), "elements", in[1].shape()); }
  static NDArray totals(const NDArray& weights, const NDArray& bins, std::int64_t count) {
    return segment_sum(flatten(in_dtype(weights, total_type(weights.dtype()))), bins, count);
  }
};

struct Histogram : Binning {
  static constexpr std::string_view name = "histogram";
  static constexpr Arity arity{3};
  static Shape shape(Inputs in, const Params&) {
    check_weights(in);
    const Shape& edges = in[2].shape();
    if (edges.rank() != 1 || edges[0] == 0 || edges[0] == 1) refuse("edges of {} are no vector of two or more", edges);
    return {edges[0] == unknown_size ? unknown_size : edges[0] - 1};
  }
  static NDArray compose(Inputs in, const Params&) {
    const std::int64_t count = in[2].size() - 1;
    const NDArray x = flatten(in[1]),
                  edges = provided(in[2](range(1, none)) >= in[2](range(0, -1)),
                                   "the edges must rise; data that are not finite need a range", in[2]);
    const NDArray bins = where(x == edges(-1), count, searchsorted(edges, x, {.right = true}));
    return totals(in[0], bins, count + 2)(range(1, -1)).copy();
  }
};

struct Bincount : Binning {
  static constexpr std::string_view name = "bincount";
  static constexpr Arity arity{2};
  struct Params {
    std::int64_t minlength = 0;
    void fields(Fields& field) { field("minlength", minlength); }
  };
  static Shape shape(Inputs in, const Params& p) {
    if (in[1].rank() != 1 || is_inexact(in[1].dtype()))
      refuse("it counts a vector of integers, not {} {}", in[1].dtype(), in[1].shape());
    if (p.minlength < 0) refuse("minlength is {}, and must be 0 or more", p.minlength);
    check_weights(in);
    return {unknown_size};
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray given = in[1].astype(DType::int64), bins = provided(given >= 0, "an element is negative", given);
    const std::int64_t needed = bins.size() == 0 ? 0 : checked_sum(max(bins).item<std::int64_t>(), 1);
    return totals(in[0], bins, std::max(needed, p.minlength));
  }
};

NDArray weights_or_ones(const NDArray& weights, const NDArray& x) {
  return weights.defined() ? weights : ones_like(x, DType::int64);
}

}  // namespace
}  // namespace detail::ops

using namespace detail;

void detail::add_descriptive_ops(OpTable& table) {
  using namespace ops;
  add_family(table, OpList<CountNonzero, NanSum, NanMean, Quantile, Cov, Histogram, Bincount>{});
}

NDArray count_nonzero(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  return ops::reduce<ops::CountNonzero>(x, axes, options);
}

NDArray nansum(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  return ops::reduce<ops::NanSum>(x, axes, options);
}

NDArray nanmean(const NDArray& x, const Axes& axes, const ReduceOptions& options) {
  return ops::reduce<ops::NanMean>(x, axes, options);
}

NDArray quantile(const NDArray& x, Operand q, const Axes& axes, const ReduceOptions& options) {
  return apply_with<ops::Quantile>({axes, options.keepdims}, x, ops::array_of(q));
}

NDArray cov(const NDArray& x, const CovOptions& options) { return apply_with<ops::Cov>({options}, x); }

NDArray cov(const NDArray& x, Operand y, const CovOptions& options) {
  return on_behalf_of("cov", [&] {
    const NDArray rows =
        concat({ops::Cov::as_rows(x, options.rowvar), ops::Cov::as_rows(ops::array_of(y), options.rowvar)});
    return cov(rows, {.correction = options.correction});
  });
}

HistogramResult histogram(const NDArray& x, const NDArray& edges, const HistogramOptions& options) {
  return on_behalf_of("histogram", [&]() -> HistogramResult {
    if (options.range) refuse("give edges or a range, and not both");
    const NDArray counts = apply<ops::Histogram>(ops::weights_or_ones(options.weights, x), x, edges);
    return {options.density ? counts / sum(counts) / diff(edges) : counts, edges.copy()};
  });
}

HistogramResult histogram(const NDArray& x, std::int64_t bins, const HistogramOptions& options) {
  return on_behalf_of("histogram", [&] {
    if (bins < 1) refuse("there are {} bins, and must be 1 or more", bins);
    if (const auto& r = options.range; r && !(r->first <= r->second && std::isfinite(r->second - r->first)))
      refuse("[{}, {}] is not a finite range", r->first, r->second);
    const NDArray low = options.range ? scalar(options.range->first) : ops::in_double(min(x));
    const NDArray high = options.range ? scalar(options.range->second) : ops::in_double(max(x));
    const NDArray margin = ops::provided(isfinite(low) & isfinite(high), "data that are not finite need a range",
                                         where(low == high, 0.5, 0.0));
    // In NumPy's order of operations, which decides the bin of an element that lies on an edge.
    const NDArray first = low - margin, last = high + margin, steps = arange(ops::checked_sum(bins, 1));
    const NDArray edges = where(steps == bins, last, steps * ((last - first) / bins) + first);
    return histogram(x, is_floating(x.dtype()) ? edges.astype(promote_types(x.dtype(), DType::float32)) : edges,
                     {.weights = options.weights, .density = options.density});
  });
}

NDArray bincount(const NDArray& x, const BincountOptions& options) {
  return on_behalf_of("bincount", [&] {
    return apply_with<ops::Bincount>({options.minlength}, ops::weights_or_ones(options.weights, x), x);
  });
}

}  // namespace ndtape
