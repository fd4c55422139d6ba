// Least squares by QR and then the singular value decomposition, the way of LAPACK's gelsd. That driver itself would
// give the solution of least norm in the scaled unknowns, and its rounding errors grow with the number of rows.

#include <numeric>

#include "backends/linalg_matrices.hpp"

namespace ndtape::detail::reference {
namespace {

using namespace matrices;

/// How the rank is judged.
struct RankRule {
  RankRule(const KernelCall& call, bool scales_columns)
      : noise(4 * epsilon(call.output().dtype) +
              static_cast<double>(32 + call.input(0).shape[-1]) * epsilon(DType::float64)),
        rtol(params<RankParams>(call).rtol.value_or(noise)),
        scaled(scales_columns) {}

  /// What the rounding of the entries and of the factors can amount to in columns of length 1.
  double noise;
  double rtol;
  bool scaled;
  /// A column up to this share of the longest counts as 0.
  double negligible_column = 0;
};

template <class W> struct LeastSquares {
  using Lapack = lapack::Routines<W>;
  using Owned = OwnedMatrix<W>;

  static double length_of(const Matrix<W>& a, int column) {
    double largest = 0, squares = 0;
    const auto* parts = reinterpret_cast<const double*>(&a(0, column));
    cpu::gemm_serial<double>(1, 1, a.rows * int64_t{ComplexNumber<W> ? 2 : 1}, {parts, 0, 1}, {parts, 1, 0}, &squares,
                             1, false);
    if (squares > 0x1p-900 && squares < 0x1p900) return std::sqrt(squares);
    squares = 0;
    for (int i = 0; i < a.rows; ++i) largest = std::max(largest, std::abs(a(i, column)));
    const double factor = balancing(largest);
    for (int i = 0; i < a.rows; ++i) squares += std::norm(a(i, column) * factor);
    return std::min(std::sqrt(squares) / factor, std::numeric_limits<double>::max());
  }

  /// Divides each column by a length, and returns these.
  static std::vector<double> scale_columns(const Matrix<W>& a, const RankRule& rule) {
    std::vector<double> lengths(a.columns);
    for (int j = 0; j < a.columns; ++j) lengths[j] = length_of(a, j);
    const double longest = std::ranges::max(lengths);
    for (int j = 0; j < a.columns; ++j) {
      lengths[j] = !rule.scaled ? longest : lengths[j] > rule.negligible_column * longest ? lengths[j] : 0;
      std::transform(&a(0, j), &a(0, j) + a.rows, &a(0, j),
                     [length = lengths[j]](W x) { return length == 0 ? W{0} : x / length; });
    }
    return lengths;
  }

  /// a = Q · r, and Qᴴ · b.
  struct Reduced {
    Owned r, side;
  };

  static Reduced reduce(const Matrix<W>& a) {
    Owned q(a.rows, a.columns), r(a.columns, a.columns);
    Lapack::qr(a.rows, a.columns, a.data, a.columns, q.data);
    copy_upper<W>(a, r);
    return {std::move(r), adjoint_of<W>(q)};
  }

  /// Of `count` rows from `first` on, by halves, so that errors grow only with the logarithm of their number. A null
  /// `b` stands for the identity.
  static Reduced reduce(const Matrix<W>& a, const Matrix<W>* b, int first, int count) {
    const int n = a.columns;
    if (count <= std::max<int64_t>(256, int64_t{8} * n)) {
      Reduced block = reduce(block_of(a, first, count, 0, n));
      if (b != nullptr) block.side = block.side * block_of(*b, first, count, 0, b->columns);
      return block;
    }
    const Reduced top = reduce(a, b, first, count / 2), bottom = reduce(a, b, first + count / 2, count - count / 2);
    const Owned both(2 * n, n);
    both.put(0, 0, top.r);
    both.put(n, 0, bottom.r);
    Reduced whole = reduce(both);
    Owned side(n, b != nullptr ? b->columns : count);
    side.put(0, 0, block_of<W>(whole.side, 0, n, 0, n) * top.side);
    const Owned rest = block_of<W>(whole.side, 0, n, n, n) * bottom.side;
    W* const place = side.end() - (rest.end() - rest.begin());
    std::transform(rest.begin(), rest.end(), place, place, std::plus());
    return {std::move(whole.r), std::move(side)};
  }

  /// Gaussian elimination on the leading columns of `system`, with the pivots that are largest in the units of
  /// `lengths`. Entries up to `noise` are dropped, since those units could magnify them without bound. Returns the
  /// unknown that each column has come to stand for.
  static std::vector<int> eliminate(const Matrix<W>& system, const std::vector<double>& lengths, double noise) {
    const auto n = static_cast<int>(lengths.size());
    std::vector<int> unknowns(n);
    std::iota(unknowns.begin(), unknowns.end(), 0);
    for (int k = 0; k < system.rows; ++k) {
      int row = k, column = k;
      double best = 0;
      for (int j = k; j < n; ++j) {
        for (int i = k; i < system.rows; ++i) {
          const double size = std::abs(system(i, j));
          if (size <= noise) {
            system(i, j) = 0;
          } else if (size * lengths[unknowns[j]] > best) {
            std::tie(best, row, column) = std::tuple(size * lengths[unknowns[j]], i, j);
          }
        }
      }
      std::swap(unknowns[k], unknowns[column]);
      for (int i = 0; i < system.rows; ++i) std::swap(system(i, k), system(i, column));
      for (int j = k; j < system.columns; ++j) std::swap(system(k, j), system(row, j));
      for (int j = k + 1; j < system.columns; ++j) {
        const W factor = system(k, j) / system(k, k);
        for (int i = k + 1; i < system.rows; ++i) system(i, j) -= system(i, k) * factor;
      }
    }
    return unknowns;
  }

  /// Writes the x of least norm for which vh · diag(lengths) · x = c, where vh has fewer rows than columns.
  static void solve_least_norm(const Matrix<W>& vh, const std::vector<double>& lengths, const Matrix<W>& c,
                               double noise, const Matrix<W>& x) {
    const int rank = vh.rows, free = vh.columns - rank;
    const Owned system(rank, vh.columns + c.columns);
    system.put(0, 0, vh);
    system.put(0, vh.columns, c);
    const std::vector<int> unknowns = eliminate(system, lengths, noise);
    Lapack::solve_triangular(rank, free + c.columns, system.data, true, false, &system(0, rank));

    // The equations now read basic + t · others = y, with a modest t.
    const Owned t = block_of<W>(system, 0, rank, rank, free), y = block_of<W>(system, 0, rank, vh.columns, c.columns);
    for (int i = 0; i < rank; ++i) {
      for (int j = 0; j < free; ++j) t(i, j) = t(i, j) * lengths[unknowns[rank + j]] / lengths[unknowns[i]];
      for (int j = 0; j < c.columns; ++j) y(i, j) /= lengths[unknowns[i]];
    }
    const Owned th = adjoint_of<W>(t), gram = t * th, basic = copy_of<W>(y);
    for (int i = 0; i < rank; ++i) gram(i, i) += 1;
    const std::vector<int> pivots = Lapack::factor_lu(rank, rank, gram.data);
    Lapack::solve_lu(rank, c.columns, gram.data, pivots.data(), basic.data);
    const Owned others = th * basic, explained = t * others;
    for (int j = 0; j < c.columns; ++j) {
      for (int i = 0; i < rank; ++i) x(unknowns[i], j) = y(i, j) - explained(i, j);
      for (int i = 0; i < free; ++i) x(unknowns[rank + i], j) = others(i, j);
    }
  }

  /// Destroys `a`. A null `b` stands for the identity.
  static void solve(const Matrix<W>& a, const Matrix<W>* b, const RankRule& rule, const Matrix<W>& x) {
    std::fill(x.begin(), x.end(), W{0});
    if (a.require_finite().empty()) return;
    const int n = a.columns;
    const std::vector<double> lengths = scale_columns(a, rule);
    std::optional<Reduced> reduced;
    if (a.rows > n) b = &reduced.emplace(reduce(a, b, 0, a.rows)).side;
    const SingularFactors<W> f(reduced ? reduced->r : a);
    const auto rank = static_cast<int>(std::ranges::count_if(f.s, [&](double s) { return s > rule.rtol * f.s[0]; }));
    if (rank == 0) return;

    Owned c = adjoint_of<W>({f.u.data, f.u.rows, rank});
    if (b != nullptr) c = c * *b;
    for (int i = 0; i < rank; ++i) c.scale_row(i, 1 / f.s[i]);
    const Owned vh = block_of<W>(f.vh, 0, rank, 0, n);
    if (rank < n && rule.scaled) return solve_least_norm(vh, lengths, c, std::min(rule.noise, 1e-4), x);
    x.put(0, 0, adjoint_of<W>(vh) * c);
    for (int j = 0; j < x.columns; ++j) {
      for (int i = 0; i < n; ++i) x(i, j) = lengths[i] == 0 ? 0 : x(i, j) / lengths[i];
    }
  }

  static void lstsq(const KernelCall& call) {
    const RankRule rule(call, true);
    const bool vector = call.input(1).shape.rank() == 1;
    const RawArray result = vector ? as_columns(call.output()) : call.output();
    const Shape &given = call.input(0).shape, batch = sub_shape(result.shape, 0, result.shape.rank() - 2);
    const Matrices<W> x(result.shape),
        b(joined(batch, {given[-2], result.shape[-1]}), vector ? as_columns(call.input(1)) : call.input(1));
    // One matrix is factored once, with all the right-hand sides next to each other.
    const int64_t all_columns = element_count(batch) * result.shape[-1];
    const bool shared = given.rank() == 2 && all_columns < INT_MAX / 2;
    const auto columns = static_cast<int>(shared ? all_columns : result.shape[-1]);
    const Matrices<W> a(shared ? given : joined(batch, {given[-2], given[-1]}), call.input(0));
    a.for_each([&](int64_t i) {
      const Matrix<W> side{b[i].data, b[i].rows, columns};
      solve(a[i], &side, rule, {x[i].data, x[i].rows, columns});
    });
    x.store(result);
  }

  static void invert(const KernelCall& call, const RankRule& rule) {
    const Matrices<W> a(call.input(0)), x(call.output().shape);
    a.for_each([&](int64_t i) { solve(a[i], nullptr, rule, x[i]); });
    x.store(call.output());
  }
  static void pseudo_inverse(const KernelCall& call) { invert(call, {call, true}); }

  /// A given rtol is NumPy's. The default also drops the columns that NumPy's would.
  static void pinv(const KernelCall& call) {
    RankRule rule(call, !params<RankParams>(call).rtol);
    rule.negligible_column = 1e-15;
    invert(call, rule);
  }
};

}  // namespace

void add_least_squares(const OpTable& table) {
  using OfReal = LeastSquares<double>;
  using OfComplex = LeastSquares<Complex>;
  add_pair(table, "lstsq", OfReal::lstsq, OfComplex::lstsq);
  add_pair(table, "pseudo_inverse", OfReal::pseudo_inverse, OfComplex::pseudo_inverse);
  add_pair(table, "pinv", OfReal::pinv, OfComplex::pinv);
}

}  // namespace ndtape::detail::reference
