// Element-wise ops as functions of vectors, and the loop that makes a run of each.

#include <array>
#include <cmath>
#include <type_traits>
#include <utility>

#include "kernels/cpu/simd.hpp"
#include "kernels/cpu/simd_runs.hpp"
#include "kernels/gates.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/arithmetic_runs.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

/// How elements of type E enter and leave the lanes of D: numbers as vectors, and booleans as masks.
template <class D, class E> struct Elements {
  using Stored = E;
  using Tag = D;
  static HWY_INLINE hn::Vec<D> unpack(hn::Vec<D> v) { return v; }
  static HWY_INLINE hn::Vec<D> pack(hn::Vec<D> v) { return v; }
};

template <class D> struct Elements<D, bool> {
  using Stored = std::uint8_t;
  using Tag = hn::Rebind<Stored, D>;
  using Wide = hn::RebindToUnsigned<D>;
  static HWY_INLINE hn::Mask<D> unpack(hn::Vec<Tag> bytes) {
    const auto words = hn::PromoteTo(hn::Rebind<std::uint32_t, D>(), bytes);
    if constexpr (sizeof(hn::TFromD<D>) == 4) {
      return hn::RebindMask(D(), words != hn::Zero(Wide()));
    } else {
      return hn::RebindMask(D(), hn::PromoteTo(Wide(), words) != hn::Zero(Wide()));
    }
  }
  static HWY_INLINE hn::Vec<Tag> pack(hn::Mask<D> mask) {
    return hn::TruncateTo(Tag(), hn::IfThenElseZero(hn::RebindMask(Wide(), mask), hn::Set(Wide(), 1)));
  }
};

/// One input of a run, read `Step` vectors at a time. A repeated value is read from as many vectors of copies, so that
/// one loop serves every case.
template <class D, class E, int Step> class Reader {
  using Form = Elements<D, E>;
  using Stored = typename Form::Stored;
  using Tag = typename Form::Tag;

 public:
  HWY_INLINE Reader(const void* data, bool repeated, void* copies)
      : data_(static_cast<const Stored*>(repeated ? copies : data)), index_mask_(repeated ? 0 : -1) {
    if (!repeated) return;
    const auto value = hn::Set(Tag(), *static_cast<const Stored*>(data));
    HWY_UNROLL(4)
    for (int v = 0; v < Step; ++v) hn::StoreU(value, Tag(), static_cast<Stored*>(copies) + v * lane_count<D>);
  }
  HWY_INLINE auto whole(int64_t index, int vector = 0) const {
    return Form::unpack(hn::LoadU(Tag(), data_ + (index & index_mask_) + vector * lane_count<D>));
  }
  HWY_INLINE auto part(int64_t index, int64_t count) const {
    return Form::unpack(load_partial(Tag(), data_ + (index & index_mask_), count));
  }

 private:
  const Stored* data_;
  int64_t index_mask_;
};

template <auto Function, class D, class Out, int Step, class... Readers>
HWY_INLINE void write_run(void* out, int64_t count, const Readers... inputs) {
  using Form = Elements<D, Out>;
  const typename Form::Tag tag;
  auto* const to = static_cast<typename Form::Stored*>(out);
  int64_t i = 0;
  if constexpr (Step > 1) {
    for (; i + Step * lane_count<D> <= count; i += Step * lane_count<D>) {
      HWY_UNROLL(4)
      for (int v = 0; v < Step; ++v)
        hn::StoreU(Form::pack(Function(inputs.whole(i, v)...)), tag, to + i + v * lane_count<D>);
    }
  }
  for (; i + lane_count<D> <= count; i += lane_count<D>) {
    hn::StoreU(Form::pack(Function(inputs.whole(i)...)), tag, to + i);
  }
  if (lane_count<D> > 1 && i < count) {
    store_partial(Form::pack(Function(inputs.part(i, count - i)...)), tag, to + i, count - i);
  }
}

/// The functions, for one type. Each gives what the reference kernel of its name gives.
template <class T> struct Functions {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using M = hn::Mask<D>;
  static constexpr D d{};

  static HWY_INLINE V zero() { return hn::Zero(d); }
  static HWY_INLINE V one() { return hn::Set(d, T{1}); }

  static HWY_INLINE V add(V a, V b) { return a + b; }
  static HWY_INLINE V subtract(V a, V b) { return a - b; }
  static HWY_INLINE V multiply(V a, V b) { return a * b; }
  static HWY_INLINE V divide(V a, V b) { return a / b; }
  static HWY_INLINE V negative(V x) { return hn::Neg(x); }
  static HWY_INLINE V abs(V x) { return hn::Abs(x); }
  static HWY_INLINE V sign(V x) {
    return hn::IfThenZeroElse(x == zero(), hn::IfThenElse(hn::IsNaN(x), x, hn::CopySignToAbs(one(), x)));
  }
  static HWY_INLINE V square(V x) { return x * x; }
  static HWY_INLINE V sqrt(V x) { return hn::Sqrt(x); }
  static HWY_INLINE V reciprocal(V x) { return one() / x; }
  static HWY_INLINE V larger(V a, V b) { return maximum(d, a, b); }
  static HWY_INLINE V smaller(V a, V b) { return minimum(d, a, b); }
  static HWY_INLINE V clip(V x, V low, V high) { return smaller(larger(x, low), high); }
  static HWY_INLINE V relu(V x) { return hn::IfThenZeroElse(x <= zero(), x); }
  static HWY_INLINE V where(M condition, V a, V b) { return hn::IfThenElse(condition, a, b); }
  template <V (*Function)(D, V)> static HWY_INLINE V of(V x) { return Function(d, x); }

  static HWY_INLINE V relu_gradient(V g, V y) { return hn::IfThenZeroElse(y <= zero(), g); }
  static HWY_INLINE V chain_multiply(V g, V slope) { return hn::IfThenZeroElse(g == zero(), g * slope); }
  static HWY_INLINE V chain_divide(V g, V divisor) { return hn::IfThenZeroElse(g == zero(), g / divisor); }
  static HWY_INLINE V tanh_gradient(V g, V y) { return chain_multiply(g, (one() - y) * (one() + y)); }
  static HWY_INLINE V sigmoid_gradient(V g, V y) { return chain_multiply(g, y * (one() - y)); }

  static HWY_INLINE V number(double x) { return hn::Set(d, static_cast<T>(x)); }
  static HWY_INLINE V normal_gate(V x) {
    return hn::MulAdd(erf(d, x * number(gates::root_half)), number(0.5), number(0.5));
  }
  static HWY_INLINE V cubic(V x) { return x * hn::MulAdd(x * x, number(gates::cubic), number(gates::linear)); }
  /// sigmoid(u) + sigmoid'(u) · factor. The slope is not taken from 1 - sigmoid(u), which cancels for a large u.
  static HWY_INLINE V gated_slope(V u, V factor) {
    const V e = math::capped_exp(d, u | hn::SignBit(d)), larger_side = one() / (one() + e);
    const V smaller_side = e * larger_side;
    return hn::IfThenElse(u < zero(), smaller_side, larger_side) + chain_multiply(smaller_side * larger_side, factor);
  }
  static HWY_INLINE V gelu(V x) { return chain_multiply(normal_gate(x), x); }
  static HWY_INLINE V gelu_tanh(V x) { return chain_multiply(sigmoid(d, cubic(x)), x); }
  static HWY_INLINE V silu(V x) { return chain_multiply(sigmoid(d, x), x); }
  static HWY_INLINE V gelu_gradient(V g, V x) {
    const V density = math::capped_exp(d, x * x * number(-0.5)) * number(gates::normal_peak);
    return chain_multiply(g, normal_gate(x) + chain_multiply(density, x));
  }
  static HWY_INLINE V gelu_tanh_gradient(V g, V x) {
    const V inner = hn::MulAdd(x * x, number(3 * gates::cubic), number(gates::linear));
    return chain_multiply(g, gated_slope(cubic(x), inner * x));
  }
  static HWY_INLINE V silu_gradient(V g, V x) { return chain_multiply(g, gated_slope(x, x)); }

#if HWY_TARGET == HWY_SCALAR
  // Highway's own are wrong for zeros and just below a half.
  static HWY_INLINE V floor(V x) { return V(std::floor(x.raw)); }
  static HWY_INLINE V ceil(V x) { return V(std::ceil(x.raw)); }
  static HWY_INLINE V trunc(V x) { return V(std::trunc(x.raw)); }
  static HWY_INLINE V round(V x) { return V(std::nearbyint(x.raw)); }
#else
  static HWY_INLINE V floor(V x) { return hn::Floor(x); }
  static HWY_INLINE V ceil(V x) { return hn::Ceil(x); }
  static HWY_INLINE V trunc(V x) { return hn::Trunc(x); }
  static HWY_INLINE V round(V x) { return hn::Round(x); }
#endif

  static HWY_INLINE M equal(V a, V b) { return a == b; }
  // Highway's != is false for NaN on some targets.
  static HWY_INLINE M not_equal(V a, V b) { return hn::Not(a == b); }
  static HWY_INLINE M less(V a, V b) { return a < b; }
  static HWY_INLINE M less_equal(V a, V b) { return a <= b; }
  static HWY_INLINE M greater(V a, V b) { return a > b; }
  static HWY_INLINE M greater_equal(V a, V b) { return a >= b; }
  static HWY_INLINE M isnan(V x) { return hn::IsNaN(x); }
};

/// The run of a function, whose signature tells which of its inputs and its output are boolean.
template <class T, auto Function> struct RunOf;

template <class T, class Result, class... Args, Result (*Function)(Args...)> struct RunOf<T, Function> {
  using D = hn::ScalableTag<T>;
  template <class Lanes> using Element = std::conditional_t<std::is_same_v<Lanes, hn::Mask<D>>, bool, T>;

  template <int Step, std::size_t... I>
  static void run(void* out, const void* a, const void* b, const void* c, unsigned repeated, int64_t count) {
    const void* const inputs[] = {a, b, c};
    HWY_ALIGN T copies[sizeof...(I)][Step * lane_count<D>];
    write_run<Function, D, Element<Result>, Step>(
        out, count, Reader<D, Element<Args>, Step>(inputs[I], (repeated >> I & 1) != 0, copies[I])...);
  }
  template <int Step, std::size_t... I> static constexpr RunFunction function(std::index_sequence<I...>) {
    return run<Step, I...>;
  }

  /// A light op on cached data would spend as long on its loop as on its work, so it takes four vectors a step.
  template <Effort Cost = Effort::light> static constexpr SimdRun named(std::string_view op) {
    constexpr int step = Cost == Effort::light && lane_count<D> > 1 ? 4 : 1;
    return {op, dtype_of<T>, dtype_of<Element<Result>>, Cost, function<step>(std::index_sequence_for<Args...>())};
  }
};

template <class T> constexpr std::array<SimdRun, arithmetic_run_count / 2> runs_for() {
  using F = Functions<T>;
  return std::array{
      RunOf<T, F::add>::named("add"),
      RunOf<T, F::subtract>::named("subtract"),
      RunOf<T, F::multiply>::named("multiply"),
      RunOf<T, F::divide>::named("divide"),
      RunOf<T, F::negative>::named("negative"),
      RunOf<T, F::abs>::named("abs"),
      RunOf<T, F::sign>::named("sign"),
      RunOf<T, F::square>::named("square"),
      RunOf<T, F::sqrt>::template named<Effort::heavy>("sqrt"),
      RunOf<T, F::reciprocal>::named("reciprocal"),
      RunOf<T, F::larger>::named("maximum"),
      RunOf<T, F::smaller>::named("minimum"),
      RunOf<T, F::clip>::named("clip"),
      RunOf<T, F::relu>::named("relu"),
      RunOf<T, F::where>::named("where"),
      RunOf<T, F::template of<exp>>::template named<Effort::heavy>("exp"),
      RunOf<T, F::template of<expm1>>::template named<Effort::heavy>("expm1"),
      RunOf<T, F::template of<log>>::template named<Effort::heavy>("log"),
      RunOf<T, F::template of<log1p>>::template named<Effort::heavy>("log1p"),
      RunOf<T, F::template of<tanh>>::template named<Effort::heavy>("tanh"),
      RunOf<T, F::template of<sigmoid>>::template named<Effort::heavy>("sigmoid"),
      RunOf<T, F::template of<erf>>::template named<Effort::heavy>("erf"),
      RunOf<T, F::template of<sin>>::template named<Effort::heavy>("sin"),
      RunOf<T, F::template of<cos>>::template named<Effort::heavy>("cos"),
      RunOf<T, F::relu_gradient>::named("relu_gradient"),
      RunOf<T, F::chain_multiply>::named("chain_multiply"),
      RunOf<T, F::chain_divide>::named("chain_divide"),
      RunOf<T, F::tanh_gradient>::named("tanh_gradient"),
      RunOf<T, F::sigmoid_gradient>::named("sigmoid_gradient"),
      RunOf<T, F::gelu>::template named<Effort::heavy>("gelu"),
      RunOf<T, F::gelu_tanh>::template named<Effort::heavy>("gelu_tanh"),
      RunOf<T, F::silu>::template named<Effort::heavy>("silu"),
      RunOf<T, F::gelu_gradient>::template named<Effort::heavy>("gelu_gradient"),
      RunOf<T, F::gelu_tanh_gradient>::template named<Effort::heavy>("gelu_tanh_gradient"),
      RunOf<T, F::silu_gradient>::template named<Effort::heavy>("silu_gradient"),
      RunOf<T, F::floor>::named("floor"),
      RunOf<T, F::ceil>::named("ceil"),
      RunOf<T, F::trunc>::named("trunc"),
      RunOf<T, F::round>::named("round"),
      RunOf<T, F::equal>::named("equal"),
      RunOf<T, F::not_equal>::named("not_equal"),
      RunOf<T, F::less>::named("less"),
      RunOf<T, F::less_equal>::named("less_equal"),
      RunOf<T, F::greater>::named("greater"),
      RunOf<T, F::greater_equal>::named("greater_equal"),
      RunOf<T, F::isnan>::named("isnan"),
  };
}

constexpr auto all_runs = [] {
  std::array<SimdRun, arithmetic_run_count> runs;
  std::size_t count = 0;
  for (const auto& of_one_type : {runs_for<float>(), runs_for<double>()}) {
    for (const SimdRun& run : of_one_type) runs[count++] = run;
  }
  return runs;
}();

const SimdRun* first_run() { return all_runs.data(); }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(first_run);

std::span<const SimdRun, arithmetic_run_count> arithmetic_runs() {
  return std::span<const SimdRun, arithmetic_run_count>(HWY_DYNAMIC_DISPATCH(first_run)(), arithmetic_run_count);
}

const SimdRun* find_run(std::string_view op, DType dtype, DType result) {
  if (op == "copy" || op == "astype" || op == "stop_gradient" || op == "positive") return conversion_run(dtype, result);
  for (const SimdRun& run : arithmetic_runs()) {
    if (run.op == op && run.dtype == dtype && run.result == result) return &run;
  }
  return nullptr;
}

}  // namespace ndtape::detail::cpu
#endif
