#include "ndtape/ops/attention.hpp"

#include <cmath>
#include <limits>

#include "backends/attention.hpp"
#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

Arrays listed(Inputs in, int first = 0) {
  Arrays arrays;
  for (int i = first; i < in.size(); ++i) arrays.push_back(in[i]);
  return arrays;
}

/// The product of two batches of matrices, in which a 0 of the first, or of the upstream gradient, hides whatever it
/// meets, even NaN.
struct MaskedMatMul : OnFloats {
  static constexpr std::string_view name = "masked_matmul";
  static constexpr Arity arity{2};
  struct Params {
    /// Whether that holds only for the upstream gradient.
    bool gradients_only = false;
    void fields(Fields& field) { field("gradients_only", gradients_only); }
  };
  static Shape shape(Inputs in, const Params&) {
    const Shape &a = in[0].shape(), &b = in[1].shape();
    if (a.rank() < 2 || b.rank() < 2) refuse("it takes matrices, not {} and {}", a, b);
    agreed_shape("a batch", sub_shape(a, 0, a.rank() - 2), "another", sub_shape(b, 0, b.rank() - 2));
    return MatMul::shape(in, {});
  }
  static NDArray gradient(const NDArray& g, Input<0> a, Input<1> b, const Params& p) {
    const NDArray slopes = apply_with<MaskedMatMul>({}, g, adjoint(b));
    return p.gradients_only ? slopes : where((*a != 0) | isfinite(slopes), slopes, 0);
  }
  static NDArray gradient1(const NDArray& g, Input<0> a) {
    return adjoint(apply_with<MaskedMatMul>({}, adjoint(g), a));
  }
};

template <class T> bool all_finite(const T* x, int64_t count) {
  // Without an early return, the compiler uses vectors.
  int others = 0;
  for (int64_t i = 0; i < count; ++i) others |= std::abs(x[i]) <= std::numeric_limits<T>::max() ? 0 : 1;
  return others == 0;
}

/// Takes the plain product, and then sums again each element that is not finite.
template <class T> void masked_matmul_kernel(const KernelCall& call) {
  op_of<MatMul>().kernel(current_backend, dtype_of<T>)(call);
  const RawArray& y = call.output();
  if (params<MaskedMatMul::Params>(call).gradients_only || all_finite(y.data<T>(), y.size)) return;
  const Dense<T> a(call, 0), b(call, 1);
  const int64_t rows = y.shape[-2], columns = y.shape[-1], terms = call.input(0).shape[-1];
  for (int64_t i = 0; i < y.size; ++i) {
    if (std::isfinite(y.data<T>()[i])) continue;
    const T *left = a.begin() + i / columns * terms,
            *right = b.begin() + i / columns / rows * terms * columns + i % columns;
    reference::Wide<T> total = 0;
    for (int64_t k = 0; k < terms; ++k) total += left[k] == 0 ? 0 : reference::Wide<T>{left[k]} * right[k * columns];
    y.data<T>()[i] = static_cast<T>(total);
  }
}

NDArray masked_matmul(const NDArray& a, const NDArray& b) { return apply_with<MaskedMatMul>({}, a, b); }

/// The whole matrix of weights, from a query, a key, a value and perhaps a bias.
NDArray attention_weights(const Arrays& x, const AttendParams& p) {
  NDArray scores = apply_with<MaskedMatMul>({.gradients_only = true}, x[0], adjoint(x[1])) * p.scale, visible;
  if (x.size() > 3) {
    scores = std::move(scores) + x[3];
    visible = x[3] != hidden;
  }
  if (p.causal) {
    const NDArray earlier = tril(ones({x[0].shape()[-2], x[1].shape()[-2]}, DType::boolean));
    visible = visible.defined() ? visible & earlier : earlier;
  }
  // The outer `where` keeps a hidden value out of the gradient.
  return visible.defined() ? where(visible, softmax(where(visible, scores, hidden)), 0) : softmax(scores);
}

Arrays attended(const Arrays& x, const AttendParams& p) { return {masked_matmul(attention_weights(x, p), x[2])}; }

Arrays attention_gradients(const Arrays& given, const AttendParams& p) {
  const Arrays x(given.begin() + 1, given.end());
  const NDArray &g = given[0], weights = attention_weights(x, p), unseen = weights == 0;
  const NDArray by_weight = where(unseen, 0, masked_matmul(g, adjoint(x[2])));
  const NDArray centered = by_weight - sum(times(by_weight, weights), -1, {.keepdims = true});
  const NDArray slopes = where(unseen, 0, times(centered, weights)) * p.scale;
  return {masked_matmul(slopes, x[1]), masked_matmul(adjoint(slopes), x[0]),
          adjoint(masked_matmul(adjoint(g), weights))};
}

/// The shape of the scores, in which the leading axes of the three arrays from `first` on broadcast.
Shape scores_shape(Inputs in, int first) {
  const Shape &query = in[first].shape(), &key = in[first + 1].shape(), &value = in[first + 2].shape();
  if (std::min({query.rank(), key.rank(), value.rank()}) < 2 || !sizes_agree(query[-1], key[-1]) ||
      !sizes_agree(key[-2], value[-2])) {
    refuse("query {}, key {} and value {} must be [..., queries, E], [..., keys, E] and [..., keys, V]", query, key,
           value);
  }
  const auto leading = [](const Shape& x) { return sub_shape(x, 0, x.rank() - 2); };
  return joined(broadcast_shapes(broadcast_shapes(leading(query), leading(key)), leading(value)), {query[-2], key[-2]});
}

/// The shape of the result, for the ops whose inputs do not broadcast.
Shape attended_shape(Inputs in, int first) {
  const Shape scores = scores_shape(in, first), leading = sub_shape(scores, 0, scores.rank() - 2);
  for (int i = first; i < first + 3; ++i)
    agreed_shape("a batch", sub_shape(in[i].shape(), 0, in[i].rank() - 2), "another", leading);
  if (in.size() > first + 3) agreed_shape("a bias", in[first + 3].shape(), "scores", scores);
  return with_size(scores, -1, in[first + 2].shape()[-1]);
}

struct AttendGradient : OnFloats {
  static constexpr std::string_view name = "attend_gradient";
  static constexpr Arity arity{4, 5};
  static constexpr bool any_rank = true;
  using Params = AttendParams;
  static std::vector<Shape> shapes(Inputs in, const Params&) {
    const Arrays x = listed(in);
    if (std::ranges::all_of(x, [](const NDArray& input) { return input.rank() >= 0; }))
      agreed_shape("a gradient", in[0].shape(), "a result", attended_shape(in, 1));
    return {in[1].shape(), in[2].shape(), in[3].shape()};
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    gradients_of_equivalent(backward, [&](const Arrays& x) { return attention_gradients(x, p); });
  }
};

struct Attend : OnFloats {
  static constexpr std::string_view name = "attend";
  static constexpr Arity arity{3, 4};
  using Params = AttendParams;
  static Shape shape(Inputs in, const Params&) { return attended_shape(in, 0); }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params& p) {
    const bool biased = backward.num_inputs() > 3;
    // The gradient of a bias is as large as the scores anyway.
    if (biased && backward.needs(3))
      return gradients_of_equivalent(backward, [&](const Arrays& x) { return attended(x, p); });
    PoolVector<Operand> operands{backward.upstream(0)};
    for (int i = 0; i < backward.num_inputs(); ++i) operands.emplace_back(backward.input(i));
    Arrays found = dispatch_all(op_of<AttendGradient>(), operands, &p);
    for (int i = 0; i < 3; ++i) backward.add(i, std::move(found[i]));
  }
};

struct AttentionParams {
  bool causal = false;
  std::optional<double> scale;
  std::optional<int64_t> heads;
  double dropout = 0;
  void fields(Fields& field) {
    field("causal", causal);
    field("scale", scale);
    field("heads", heads);
  }
};

/// With `Drops`, a generator's state comes before the query.
template <bool Drops> struct Attention : OnFloats {
  static constexpr std::string_view name = Drops ? "random_attention" : "attention";
  static constexpr int first = Drops ? 1 : 0;
  static constexpr Arity arity{first + 3, first + 4};
  static constexpr InputSet promoted{7U << first};
  struct Params : AttentionParams {
    void fields(Fields& field) {
      AttentionParams::fields(field);
      if (Drops) field("dropout", dropout);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    if (Drops) RandomBernoulli::shape(in, {p.dropout, {}});
    Shape scores = scores_shape(in, first), result = with_size(scores, -1, in[first + 2].shape()[-1]);
    if (p.heads) {
      for (const int64_t features : {in[first].shape()[-1], result[-1]}) {
        if (*p.heads < 1 || (features != unknown_size && features % *p.heads != 0))
          refuse("heads is {}, and must divide the {} features", *p.heads, features);
      }
      scores = joined(sub_shape(scores, 0, scores.rank() - 2), {*p.heads, scores[-2], scores[-1]});
    }
    if (in.size() > first + 3) {
      const NDArray& mask = in[first + 3];
      if (is_integer(mask.dtype()) || is_complex(mask.dtype()))
        refuse("the mask is {}, and must be boolean or floating", mask.dtype());
      if (!broadcasts_to(mask.shape(), scores))
        refuse("cannot broadcast a mask of {} to scores of {}", mask.shape(), scores);
    }
    return result;
  }
  static NDArray compose(Inputs in, const Params& p) {
    const Shape result = shape(in, p), leading = sub_shape(result, 0, result.rank() - 2);
    Arrays x = listed(in, first);
    for (int i = 0; i < 3; ++i) {
      const int64_t positions = x[i].shape()[-2], features = x[i].shape()[-1];
      x[i] = broadcast_to(x[i], joined(leading, {positions, features}));
      if (p.heads) x[i] = swapaxes(reshape(x[i], joined(leading, {positions, *p.heads, features / *p.heads})), -3, -2);
    }
    const DType dtype = x[0].dtype();
    if (x.size() > 3) {
      const NDArray bias =
          x[3].dtype() == DType::boolean ? where(x[3], zeros({}, dtype), hidden) : in_dtype(x[3], dtype);
      x[3] = broadcast_to(bias, with_size(x[0].shape(), -1, x[1].shape()[-2]));
    }
    const auto features = static_cast<double>(std::max<int64_t>(x[0].shape()[-1], 1));
    const AttendParams attend{p.scale.value_or(1 / std::sqrt(features)), p.causal};
    const NDArray y =
        Drops
            ? masked_matmul(
                  find_op("random_dropout").run({in[0], attention_weights(x, attend)}, {{"probability", p.dropout}})[0],
                  x[2])
            : dispatch(op_of<Attend>(), operands_of(x), &attend);
    return p.heads ? reshape(swapaxes(y, -3, -2), result) : y;
  }
};

struct Embedding : Definition {
  static constexpr std::string_view name = "embedding";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(1);
  struct Params : EmbeddingOptions {
    void fields(Fields& field) { field("padding_index", padding_index); }
  };
  static Shape shape(Inputs in, const Params& p) {
    const Shape& weight = in[1].shape();
    require_indices(in[0]);
    if (weight.rank() != 2) refuse("the weight has shape {}, and must be [rows, features]", weight);
    if (p.padding_index && (*p.padding_index < 0 || (weight[0] != unknown_size && *p.padding_index >= weight[0])))
      refuse("padding_index is {}, and must be a row of a weight of {}", *p.padding_index, weight);
    return joined(in[0].shape(), {weight[1]});
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray rows = take_at(in[1], {&in[0], 1}, {.wrap = false});
    return p.padding_index ? where(expand_dims(in[0] == *p.padding_index, -1), false, rows) : rows;
  }
};

/// In float64, whose range holds any score of float32 arrays.
template <Arrays (*Function)(const Arrays&, const AttendParams&)> void in_whole_matrices(const KernelCall& call) {
  compute_with_ops(call, [&](Inputs in) {
    Arrays wide = listed(in);
    for (NDArray& x : wide) x = in_dtype(x, DType::float64);
    return Function(wide, params<AttendParams>(call));
  });
}

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_attention_ops(OpTable& table) {
  add_family(table, OpList<MaskedMatMul, Attend, AttendGradient, Attention<false>, Attention<true>, Embedding>{});
  reference::add_kernel(table, MaskedMatMul::name, float_types,
                        []<class T>(T, const KernelCall& call) { masked_matmul_kernel<T>(call); });
  reference::add_untyped_kernel(table, Attend::name, float_types, in_whole_matrices<attended>);
  reference::add_untyped_kernel(table, AttendGradient::name, float_types, in_whole_matrices<attention_gradients>);
  cpu::add_attention(table);
}

NDArray attention(const NDArray& query, const NDArray& key, const NDArray& value, const AttentionOptions& options) {
  const AttentionParams p{options.causal, options.scale, options.heads, options.dropout};
  if (options.dropout == 0) return apply_present<Attention<false>>({p}, {&query, &key, &value}, {&options.mask});
  return on_behalf_of("attention", [&] {
    const NDArray state = draw_state_beside(std::array{query, key, value, options.mask});
    return apply_present<Attention<true>>({p}, {&state, &query, &key, &value}, {&options.mask});
  });
}

NDArray embedding(const NDArray& indices, const NDArray& weight, const EmbeddingOptions& options) {
  return apply_with<Embedding>({options}, indices, weight);
}

}  // namespace ndtape
