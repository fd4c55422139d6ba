// Stockham's algorithm, which needs no reordering at the end.

#include "backends/cpu/fft/butterflies.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fft/butterflies.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <class T> struct Stockham {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using Root = std::complex<T>;
  static constexpr D d{};
  static constexpr int64_t lanes = lane_count<D>;

  struct Z {
    // A defaulted constructor would lack the target's attributes, which NEON's vectors need.
    HWY_INLINE Z() {}  // NOLINT(modernize-use-equals-default)
    HWY_INLINE Z(V x, V y) : real(x), imaginary(y) {}

    V real, imaginary;
  };
  static HWY_INLINE Z plus(Z a, Z b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
  static HWY_INLINE Z minus(Z a, Z b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
  /// a + i b, and a - i b.
  static HWY_INLINE Z plus_turned(Z a, Z b) { return {a.real - b.imaginary, a.imaginary + b.real}; }
  static HWY_INLINE Z minus_turned(Z a, Z b) { return {a.real + b.imaginary, a.imaginary - b.real}; }
  static HWY_INLINE Z add_scaled(Z a, Z b, T factor) {
    return {hn::MulAdd(b.real, hn::Set(d, factor), a.real), hn::MulAdd(b.imaginary, hn::Set(d, factor), a.imaginary)};
  }
  static HWY_INLINE Z times(Z a, Root w) {
    const V c = hn::Set(d, w.real()), s = hn::Set(d, w.imag());
    return {hn::NegMulAdd(a.imaginary, s, a.real * c), hn::MulAdd(a.real, s, a.imaginary * c)};
  }

  /// A vector of real parts and one of imaginary parts for each element. Exchanging the two inverts the transform.
  struct Elements {
    HWY_INLINE Z operator[](int64_t i) const {
      return {hn::LoadU(d, real + 2 * lanes * i), hn::LoadU(d, imaginary + 2 * lanes * i)};
    }
    HWY_INLINE void set(int64_t i, Z z) const {
      hn::StoreU(z.real, d, real + 2 * lanes * i);
      hn::StoreU(z.imaginary, d, imaginary + 2 * lanes * i);
    }
    T *real, *imaginary;
  };

  /// Transforms `radix` numbers in place. The roots of that order are `step` apart.
  template <int Most>
  static HWY_INLINE void butterfly(Z (&a)[Most], int radix, [[maybe_unused]] const Root* roots,
                                   [[maybe_unused]] int64_t step) {
    if constexpr (Most == 2) {
      const Z first = a[0];
      a[0] = plus(first, a[1]);
      a[1] = minus(first, a[1]);
    } else if constexpr (Most == 4) {
      const Z even = plus(a[0], a[2]), even_rest = minus(a[0], a[2]), odd = plus(a[1], a[3]),
              odd_rest = minus(a[1], a[3]);
      a[0] = plus(even, odd);
      a[1] = minus_turned(even_rest, odd_rest);
      a[2] = minus(even, odd);
      a[3] = plus_turned(even_rest, odd_rest);
    } else {
      // Terms j and radix - j have the same cosine and opposite sines.
      Z sums[Most / 2], differences[Most / 2];
      const Z first = a[0];
      for (int j = 1; j <= radix / 2; ++j) {
        sums[j - 1] = plus(a[j], a[radix - j]);
        differences[j - 1] = minus(a[j], a[radix - j]);
        a[0] = plus(a[0], sums[j - 1]);
      }
      for (int k = 1; k <= radix / 2; ++k) {
        Z cosines = first, sines{hn::Zero(d), hn::Zero(d)};
        for (int j = 0, turn = k; j < radix / 2; ++j, turn += turn + k < radix ? k : k - radix) {
          cosines = add_scaled(cosines, sums[j], roots[turn * step].real());
          sines = add_scaled(sines, differences[j], roots[turn * step].imag());
        }
        a[k] = plus_turned(cosines, sines);
        a[radix - k] = minus_turned(cosines, sines);
      }
    }
  }

  /// Splits each of `stride` interleaved transforms into `radix` of the length `rest`.
  template <int Most>
  static HWY_NOINLINE void pass(Elements x, Elements y, int given_radix, int64_t rest, int64_t stride,
                                const Root* roots) {
    const int radix = Most == largest_radix ? given_radix : Most;
    for (int64_t p = 0; p < rest; ++p) {
      for (int64_t q = 0; q < stride; ++q) {
        Z a[Most];
        a[0] = x[q + stride * p];
        for (int j = 1; j < radix; ++j) a[j] = x[q + stride * (p + rest * j)];
        butterfly(a, radix, roots, rest * stride);
        y.set(q + stride * radix * p, a[0]);
        for (int k = 1; k < radix; ++k)
          y.set(q + stride * (radix * p + k), p == 0 ? a[k] : times(a[k], roots[p * k * stride]));
      }
    }
  }

  /// The frequencies of a real signal, from the transform `x` of its even samples plus i times its odd ones.
  static void separate(Elements x, Elements y, int64_t n, const Root* roots) {
    const V half = hn::Set(d, T{0.5});
    for (int64_t k = 1; k < n; ++k) {
      const Z a = x[k], b = x[n - k];
      const Z even{(a.real + b.real) * half, (a.imaginary - b.imaginary) * half},
          odd{(a.imaginary + b.imaginary) * half, (b.real - a.real) * half};
      y.set(k, plus(even, times(odd, roots[k])));
    }
    y.set(0, {x[0].real + x[0].imaginary, hn::Zero(d)});
    y.set(n, {x[0].real - x[0].imaginary, hn::Zero(d)});
  }

  static bool transform(const Signals<T>& s, const Root* roots, const Root* finer_roots) {
    const int64_t n = s.length, results = finer_roots != nullptr ? n + 1 : n;
    // The spare elements keep the two buffers out of each other's cache sets.
    const Buffer<T> room({2, n + 3, 2 * lanes});
    const auto elements = [&](T* data) {
      return s.inverse ? Elements{data + lanes, data} : Elements{data, data + lanes};
    };
    V probe = hn::Zero(d);
    for (int64_t first = 0; first < s.count; first += lanes) {
      const int64_t count = std::min(lanes, s.count - first);
      T *x = room.begin(), *y = x + (n + 3) * 2 * lanes;
      copy_transposing<true>(d, 2 * n, count, reinterpret_cast<const T*>(s.in + first * n), 2 * n, x, lanes);
      for (int64_t rest = n, stride = 1; rest > 1; std::swap(x, y)) {
        int radix = rest % 4 == 0 ? 4 : 2;
        while (rest % radix != 0) ++radix;
        rest /= radix;
        (radix == 4   ? pass<4>
         : radix == 2 ? pass<2>
         : radix == 3 ? pass<3>
         : radix == 5 ? pass<5>
                      : pass<largest_radix>)(elements(x), elements(y), radix, rest, stride, roots);
        stride *= radix;
      }
      if (finer_roots != nullptr) {
        separate(elements(x), elements(y), n, finer_roots);
        std::swap(x, y);
      }
      const V scale = hn::Set(d, s.scale);
      for (int64_t i = 0; i < results; ++i) {
        const Z z = elements(x)[i];
        probe = probe | (z.real * hn::Zero(d)) | (z.imaginary * hn::Zero(d));
        if (s.scale != 1) elements(x).set(i, {z.real * scale, z.imaginary * scale});
      }
      copy_transposing<false>(d, count, 2 * results, x, lanes, reinterpret_cast<T*>(s.out + first * results),
                              2 * results);
    }
    return hn::AllFalse(d, hn::IsNaN(probe));
  }

  static void multiply(Root* out, const Root* a, const Root* b, int64_t count, bool conjugate) {
    const auto *x = reinterpret_cast<const T*>(a), *y = reinterpret_cast<const T*>(b);
    auto* z = reinterpret_cast<T*>(out);
    const T sign = conjugate ? -1 : 1;
    for (int64_t i = 0; i < 2 * count; i += 2) {
      const T real = x[i], imaginary = x[i + 1], c = y[i], s = y[i + 1] * sign;
      z[i] = real * c - imaginary * s;
      z[i + 1] = real * s + imaginary * c;
    }
  }

  static constexpr Butterflies<T> all{lanes, transform, multiply};
};

const Butterflies<float>* float_butterflies() { return &Stockham<float>::all; }
const Butterflies<double>* double_butterflies() { return &Stockham<double>::all; }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(float_butterflies);
HWY_EXPORT(double_butterflies);

template <> const Butterflies<float>& butterflies() { return *HWY_DYNAMIC_DISPATCH(float_butterflies)(); }
template <> const Butterflies<double>& butterflies() { return *HWY_DYNAMIC_DISPATCH(double_butterflies)(); }

}  // namespace ndtape::detail::cpu
#endif
