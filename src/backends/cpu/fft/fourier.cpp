// Fourier transforms of any length, as batches of short ones whose factors are small.

#include <algorithm>
#include <atomic>
#include <bit>
#include <deque>
#include <memory>
#include <mutex>
#include <numbers>
#include <vector>

#include "backends/cpu/fft/butterflies.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/dense.hpp"
#include "ndtape/ops/fft.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// exp(-2 pi i k / n), exact at every quarter of a turn.
std::complex<long double> root_of_unity(int64_t k, int64_t n) {
  const int64_t quarters = (4 * k + n / 2) / n;
  const long double angle = std::numbers::pi_v<long double> / 2 * static_cast<long double>(4 * k - quarters * n) /
                            static_cast<long double>(n);
  const long double c = std::cos(angle), s = std::sin(angle);
  const std::complex<long double> turned[] = {{c, -s}, {-s, -c}, {-c, s}, {s, c}};
  return turned[quarters % 4];
}

/// The roots of a high order, each as a product of two from short tables.
class Roots {
 public:
  explicit Roots(int64_t n)
      : shift_(n <= 256 ? 0 : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(n))) / 2) {
    for (int64_t k = 0; k < int64_t{1} << shift_; ++k) fine_.push_back(root_of_unity(k, n));
    for (int64_t k = 0; k < n; k += int64_t{1} << shift_) coarse_.push_back(root_of_unity(k, n));
  }
  std::complex<double> operator[](int64_t k) const {
    const std::complex<long double> a = coarse_[k >> shift_], b = fine_[k & ((int64_t{1} << shift_) - 1)];
    return {static_cast<double>(a.real() * b.real() - a.imag() * b.imag()),
            static_cast<double>(a.real() * b.imag() + a.imag() * b.real())};
  }

 private:
  int shift_;
  std::vector<std::complex<long double>> fine_, coarse_;
};

bool has_small_factors(int64_t n) {
  for (int factor = 2; factor <= largest_radix && n > 1; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

/// The largest factor that is at most the square root.
int64_t middle_factor(int64_t n) {
  auto factor = static_cast<int64_t>(std::sqrt(static_cast<double>(n)));
  while (n % factor != 0) --factor;
  return factor;
}

/// A length with small factors that holds the convolution of two signals of n elements.
int64_t convolution_length(int64_t n) {
  const auto with_factor = [&](int64_t odd) {
    return odd * static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>((2 * n - 2) / odd + 1)));
  };
  return std::min({with_factor(1), with_factor(3), with_factor(5)});
}

template <class T> class Fourier {
  using Complex = std::complex<T>;
  using Table = std::shared_ptr<const std::vector<Complex>>;

 public:
  /// These return whether all is finite.
  static bool transform(const Signals<T>& s) {
    if (!has_small_factors(s.length)) return by_convolution(s);
    return is_direct(s) ? directly(s, false) : in_two_steps(s);
  }

  static bool transform_real(const KernelCall& call, T scale) {
    const int64_t n = call.input(0).shape[-1], count = call.input(0).size / n;
    Complex* const out = call.output().data<Complex>();
    if (Signals<T> pairs{nullptr, out, count, n / 2, false, scale};
        n % 2 == 0 && has_small_factors(n) && is_direct(pairs)) {
      const Dense<T> x(call, 0);
      pairs.in = reinterpret_cast<const Complex*>(x.begin());
      return directly(pairs, true);
    }
    const NDArray z = dense_input(call, 0, dtype_of<Complex>);
    Complex* const data = raw(z).template data<Complex>();
    const bool finite = transform({data, data, count, n, false, scale});
    for (int64_t i = 0; i < count; ++i) std::copy_n(data + i * n, n / 2 + 1, out + i * (n / 2 + 1));
    return finite;
  }

 private:
  enum class Kind : std::uint8_t { roots, twiddles, chirp, filter };

  /// The latest tables are kept, up to a bound on their memory.
  static Table table(Kind kind, int64_t n) {
    constexpr std::size_t most_tables = 32, most_elements = 1 << 22;
    struct Cache {
      std::mutex mutex;
      std::deque<std::tuple<Kind, int64_t, Table>> tables;
      std::size_t elements = 0;
    };
    static Cache& cache = *new Cache;
    {
      const std::lock_guard lock(cache.mutex);
      for (const auto& [known_kind, known_length, known] : cache.tables) {
        if (known_kind == kind && known_length == n) return known;
      }
    }
    Table made = std::make_shared<const std::vector<Complex>>(make_table(kind, n));
    if (made->size() > most_elements) return made;
    const std::lock_guard lock(cache.mutex);
    cache.elements += made->size();
    cache.tables.emplace_front(kind, n, made);
    for (; cache.tables.size() > most_tables || cache.elements > most_elements; cache.tables.pop_back())
      cache.elements -= std::get<Table>(cache.tables.back())->size();
    return made;
  }

  static std::vector<Complex> make_table(Kind kind, int64_t n) {
    const Roots roots(kind == Kind::chirp || kind == Kind::filter ? 2 * n : n);
    if (kind == Kind::filter) {
      const int64_t m = convolution_length(n);
      std::vector<std::complex<double>> filter(m);
      for (int64_t k = 0; k < n; ++k) filter[k] = filter[(m - k) % m] = std::conj(roots[k * k % (2 * n)]);
      Fourier<double>::transform({filter.data(), filter.data(), 1, m, false, 1 / static_cast<double>(m)});
      return {filter.begin(), filter.end()};
    }
    std::vector<Complex> entries(n);
    const int64_t rows = middle_factor(n);
    for (int64_t k = 0; k < n; ++k)
      entries[k] = Complex(roots[kind == Kind::roots   ? k
                                 : kind == Kind::chirp ? k * k % (2 * n)
                                                       : k / rows * (k % rows)]);
    return entries;
  }

  /// Otherwise the signals would overflow the cache, or leave most lanes empty.
  static bool is_direct(const Signals<T>& s) { return s.length <= (4 * s.count > butterflies<T>().lanes ? 4096 : 512); }

  static bool directly(const Signals<T>& s, bool real) {
    const Butterflies<T>& loops = butterflies<T>();
    const Table roots = table(Kind::roots, s.length), finer = real ? table(Kind::roots, 2 * s.length) : nullptr;
    std::atomic<bool> finite = true;
    share_work((s.count - 1) / loops.lanes + 1, 8 * loops.lanes * s.length, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * loops.lanes;
      const Signals<T> part{s.in + first * s.length,
                            s.out + first * (s.length + (real ? 1 : 0)),
                            std::min(end * loops.lanes, s.count) - first,
                            s.length,
                            s.inverse,
                            s.scale};
      if (!loops.transform(part, roots->data(), real ? finer->data() : nullptr)) finite = false;
    });
    return finite;
  }

  static void transpose(Complex* to, const Complex* from, int64_t rows, int64_t columns) {
    const auto view = [&](const Complex* data, const Strides& strides) {
      return RawArray{{{rows, columns}, strides}, const_cast<Complex*>(data), rows * columns, dtype_of<Complex>, false};
    };
    copy_elements(view(to, {1, rows}), view(from, {columns, 1}));
  }

  /// Cooley and Tukey's split: each signal is a matrix, whose columns and then rows are transformed as batches.
  static bool in_two_steps(const Signals<T>& s) {
    const int64_t n = s.length, rows = middle_factor(n), columns = n / rows;
    const Table twiddles = table(Kind::twiddles, n);
    std::atomic<bool> finite = true;
    share_work(s.count, 8 * n, [&](int64_t begin, int64_t end) {
      const Buffer<Complex> by_columns({n}), by_rows({n});
      Complex *const a = by_columns.begin(), *const b = by_rows.begin();
      for (int64_t i = begin; i < end; ++i) {
        transpose(a, s.in + i * n, rows, columns);
        transform({a, a, columns, rows, s.inverse, 1});
        butterflies<T>().multiply(a, a, twiddles->data(), n, s.inverse);
        transpose(b, a, columns, rows);
        if (!transform({b, b, rows, columns, s.inverse, s.scale})) finite = false;
        transpose(s.out + i * n, b, rows, columns);
      }
    });
    return finite;
  }

  /// Bluestein's algorithm: the transform is a convolution with a chirp, which may be done at any greater length.
  static bool by_convolution(const Signals<T>& s) {
    const Butterflies<T>& loops = butterflies<T>();
    const int64_t n = s.length, m = convolution_length(n), band = m <= 4096 ? std::min(loops.lanes, s.count) : 1;
    const Table chirp = table(Kind::chirp, n), filter = table(Kind::filter, n);
    std::atomic<bool> finite = true;
    share_work((s.count - 1) / band + 1, 16 * band * m, [&](int64_t begin, int64_t end) {
      const Buffer<Complex> room({band, m});
      Complex* const z = room.begin();
      for (int64_t first = begin * band; first < std::min(end * band, s.count); first += band) {
        const int64_t count = std::min(band, s.count - first);
        for (int64_t i = 0; i < count; ++i) {
          loops.multiply(z + i * m, s.in + (first + i) * n, chirp->data(), n, s.inverse);
          std::fill(z + i * m + n, z + (i + 1) * m, Complex());
        }
        transform({z, z, count, m, false, 1});
        // The chirp is even, so its conjugate's transform is the conjugate of its own.
        for (int64_t i = 0; i < count; ++i) loops.multiply(z + i * m, z + i * m, filter->data(), m, s.inverse);
        if (!transform({z, z, count, m, true, s.scale})) finite = false;
        for (int64_t i = 0; i < count; ++i)
          loops.multiply(s.out + (first + i) * n, z + i * m, chirp->data(), n, s.inverse);
      }
    });
    return finite;
  }
};

// Sums may overflow where the scaled result does not. The reference kernels compute in double precision.

template <class T> void dft(const KernelCall& call) {
  const Dense<std::complex<T>> x(call, 0);
  const auto& p = params<DftParams>(call);
  const RawArray& out = call.output();
  const int64_t n = out.shape[-1];
  if (!Fourier<T>::transform(
          {x.begin(), out.data<std::complex<T>>(), out.size / n, n, p.inverse, static_cast<T>(p.scale)}))
    run_on_reference(call);
}

template <class T> void real_dft(const KernelCall& call) {
  if (!Fourier<T>::transform_real(call, static_cast<T>(params<ops::RealDft::Params>(call).scale)))
    run_on_reference(call);
}

}  // namespace

void add_fourier(const OpTable& table) {
  table.add_kernel("dft", Backend::cpu, DType::complex64, dft<float>);
  table.add_kernel("dft", Backend::cpu, DType::complex128, dft<double>);
  table.add_kernel("real_dft", Backend::cpu, DType::float32, real_dft<float>);
  table.add_kernel("real_dft", Backend::cpu, DType::float64, real_dft<double>);
}

}  // namespace ndtape::detail::cpu
