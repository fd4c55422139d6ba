// The loop that makes a run of a function of vectors. Compiled once per target: include it after hwy/foreach_target.h.
#if defined(NDTAPE_KERNELS_CPU_RUN_OF_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_RUN_OF_INL_HPP
#undef NDTAPE_KERNELS_CPU_RUN_OF_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_RUN_OF_INL_HPP
#endif

#include <cstdint>
#include <type_traits>
#include <utility>

#include <hwy/highway.h>

#include "backends/cpu/halves-inl.hpp"
#include "backends/cpu/loops/simd_runs.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {

using std::int64_t;

/// How elements of type E enter and leave the lanes of D: numbers as vectors, and booleans as masks.
template <class D, class E> struct Elements {
  using Stored = E;
  using Tag = D;
  static HWY_INLINE hn::Vec<D> unpack(hn::Vec<D> v) { return v; }
  static HWY_INLINE hn::Vec<D> pack(hn::Vec<D> v) { return v; }
};

template <class D> struct Elements<D, Float16> : Halves<Float16> {};
template <class D> struct Elements<D, BFloat16> : Halves<BFloat16> {};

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

  /// For floats that are read as `In` and written as `Out`, either of which may be a half type.
  template <class Out, class In>
  static void run_as(void* out, const void* a, const void* b, const void* c, unsigned repeated, int64_t count) {
    [&]<std::size_t... I>(std::index_sequence<I...>) HWY_ATTR {
      const void* const inputs[] = {a, b, c};
      HWY_ALIGN T copies[sizeof...(I)][2 * lane_count<D>];
      write_run<Function, D, Out, 2>(out, count, Reader<D, In, 2>(inputs[I], (repeated >> I & 1) != 0, copies[I])...);
    }(std::index_sequence_for<Args...>());
  }

  /// `named`, with forms for half types too. It is for ops so cheap that converting apart would take most of their
  /// time.
  static constexpr SimdRun also_on_halves(std::string_view op) {
    SimdRun run = named(op);
    if constexpr (std::is_same_v<T, float>) run.on_halves = {run_as<Float16, Float16>, run_as<BFloat16, BFloat16>};
    return run;
  }

  /// A light op on cached data would spend as long on its loop as on its work, so it takes four vectors a step.
  template <Effort Cost = Effort::light> static constexpr SimdRun named(std::string_view op) {
    constexpr int step = Cost == Effort::light && lane_count<D> > 1 ? 4 : 1;
    return {op,
            dtype_of<T>,
            dtype_of<Element<Result>>,
            Cost,
            (std::is_same_v<Element<Args>, bool> || ...),
            function<step>(std::index_sequence_for<Args...>())};
  }
};

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
