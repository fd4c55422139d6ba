// b is packed block by block, in panels of one tile's width. A few rows of a then stay in the first-level cache while
// the block streams past from the second. Packing takes no time of its own where b's columns are adjacent: the first
// tile to use a panel copies it, and the tiles of each block fetch the next from memory. So a weight is held once.

#include "backends/cpu/gemm/packed_gemm.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backends/cpu/gemm/look_ahead.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/packed_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/epilogue-inl.hpp"
#include "backends/cpu/gemm/gemm_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using tiles::even_step, tiles::lanes, tiles::max_columns, tiles::max_rows, tiles::max_vectors, tiles::round_up;

/// The terms of a block are runs of one length, each of one tap or of several adjacent ones.
template <class T> struct Tile {
  const T* a[max_rows];
  const int64_t* taps;
  int64_t runs, taps_in_run, length, a_step;
  const T* b;
  int64_t b_step, b_run_step;
  /// Where a tile that packs b puts it.
  T* packed;
  T* c;
  int64_t c_row_stride, last_count, row, column;
  bool accumulate;
  const Epilogue* epilogue;
  LookAhead ahead;
};

template <class T, int Rows, int Vectors, bool Packs> void run_tile(Tile<T>& t) {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  Sums<T, Rows, Vectors> sums(t.last_count);
  const T* a[Rows];
  HWY_UNROLL(6)
  for (int i = 0; i < Rows; ++i) a[i] = t.a[i];
  const int64_t a_step = t.a_step, b_step = t.b_step;
  int64_t wait = t.ahead.wait, run = 0;
  [[maybe_unused]] T* packed = t.packed;
  do {
    const T* b = t.b + run * t.b_run_step;
    for (int64_t at = t.taps[run * t.taps_in_run], left = t.length;; at += a_step, b += b_step) {
      V row[Vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        row[v] = hn::LoadU(D(), b + v * lanes<T>);
        if constexpr (Packs) hn::Store(row[v], D(), std::exchange(packed, packed + lanes<T>));
      }
      HWY_UNROLL(6)
      for (int i = 0; i < Rows; ++i) {
        const V factor = hn::Set(D(), a[i][at]);
        HWY_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) sums.at[i][v] = hn::MulAdd(factor, row[v], sums.at[i][v]);
      }
      if (HWY_UNLIKELY(--wait == 0)) wait = t.ahead.fetch();
      if (--left == 0) break;
    }
  } while (++run < t.runs);
  t.ahead.wait = wait;
  if (t.accumulate) sums.combine({t.c, t.c_row_stride, 1}, Rows, [](V x, V y) HWY_ATTR { return x + y; });
  if constexpr (std::is_same_v<T, float>) {
    if (t.epilogue != nullptr) sums.run_stages(*t.epilogue, t.row, t.column);
  }
  sums.store(t.c, t.c_row_stride);
}

/// By rows from 1 on, and then the one that packs.
template <class T, int Vectors>
constexpr std::array tiles_of{run_tile<T, 1, Vectors, false>, run_tile<T, 2, Vectors, false>,
                              run_tile<T, 3, Vectors, false>, run_tile<T, 4, Vectors, false>,
                              run_tile<T, 5, Vectors, false>, run_tile<T, 6, Vectors, false>,
                              run_tile<T, 6, Vectors, true>};
template <class T>
constexpr std::array all_tiles{tiles_of<T, 1>, tiles_of<T, 2>, tiles_of<T, std::min(3, max_vectors)>,
                               tiles_of<T, max_vectors>};

template <class T> class Blocks {
 public:
  explicit Blocks(const PackedProduct<T>& p)
      : p_(p),
        taps_(std::ssize(p.taps)),
        depth_(even_step(p.k, std::max<int64_t>(most_depth / taps_, 1), 1)),
        // Even panels spare a last one that is too narrow to keep the processor busy.
        panel_(even_step(p.n, max_columns<T>, lanes<T>)),
        packs_a_(std::abs(p.a.column_stride) > 1 && p.n > max_columns<T> && p.m > int64_t{4} * max_rows),
        packed_b_(static_cast<T*>(thread_scratch())) {
    // Two blocks fit the second-level cache. With few rows they are smaller, as waiting for the first would count.
    const int64_t size = (HWY_TARGET == HWY_AVX3 && p.m > 256 ? (packs_a_ ? 512 : 384) : 128) * (1024 / item);
    width_ = even_step(p.n, std::max<int64_t>(size / (depth_ * taps_ * panel_), 1) * panel_, panel_);
    while (adjacent_taps_ < taps_ && depth_ == p.k && p.taps[adjacent_taps_] == p.taps[0] + adjacent_taps_ * p.k &&
           (p.b.column_stride != 1 || p.tap_stride == p.k * p.b.row_stride))
      ++adjacent_taps_;
    for (int64_t tap = 1; tap < taps_; ++tap) {
      if (taps_ % adjacent_taps_ != 0 || (tap % adjacent_taps_ != 0 && p.taps[tap] != p.taps[tap - 1] + p.k))
        adjacent_taps_ = 1;
    }
  }

  void run() const {
    // Short rows would make short runs.
    const bool activates_last = width_ < p_.n && p_.m * p_.n <= b_room;
    for (int64_t column = 0; column < p_.n; column += width_) {
      for (int64_t term = 0; term < p_.k; term += depth_) run_block(term, column, !activates_last);
    }
    if (activates_last) activate(p_.c, p_.m, p_.n);
  }

 private:
  static constexpr int64_t item = sizeof(T), most_depth = HWY_TARGET == HWY_AVX3 ? 2048 / item : 256;
  /// The rows of a that are packed at once: whole tiles, and whole squares to transpose.
  static constexpr int64_t packed_rows = 48, a_stride = most_depth + lanes<T>, b_room = 512 * 1024 / item;
  static_assert((b_room + packed_rows * a_stride) * sizeof(T) <= scratch_bytes);

  void activate([[maybe_unused]] T* c, [[maybe_unused]] int64_t rows, [[maybe_unused]] int64_t columns) const {
    if constexpr (std::is_same_v<T, float>) {
      if (p_.epilogue != nullptr) p_.epilogue->activate(c, p_.c_row_stride, rows, columns);
    }
  }

  LookAhead block_after(int64_t term, int64_t column, int64_t terms_until) const {
    term = term + depth_ < p_.k ? term + depth_ : 0;
    if (term == 0) column += width_;
    if (column >= p_.n) return {};
    const auto [b, row_stride, column_stride] = starting_at(p_.b, term, column);
    const int64_t depth = std::min(depth_, p_.k - term), width = std::min(width_, p_.n - column);
    if (column_stride == 1)
      return {b, width * item, {depth, row_stride * item}, {taps_, p_.tap_stride * item}, terms_until};
    if (row_stride != taps_) return {};
    return {b, depth * taps_ * item, {width, column_stride * item}, {1, 0}, terms_until};
  }

  /// Rows are padded to whole vectors.
  void pack(const Matrix<T>& b, int64_t depth, int64_t columns, T* to) const {
    const int64_t stride = round_up(columns, lanes<T>);
    if (taps_ == 1 || b.column_stride == 1) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        tiles::copy_rows<T>(depth, columns, {b.data + tap * p_.tap_stride, b.row_stride, b.column_stride},
                            to + tap * depth * stride, stride);
      }
      return;
    }
    // Each column has its taps adjacent, and the panel its channels.
    const tiles::Wide<T> d;
    for (int64_t j = 0; j < columns; j += lanes<T>) {
      for (int64_t first = 0, tap = 0, row = 0; first < depth * taps_; first += lanes<T>) {
        const int64_t count = std::min<int64_t>(lanes<T>, depth * taps_ - first);
        hn::Vec<tiles::Wide<T>> square[lanes<T>];
        HWY_UNROLL(16)
        for (int i = 0; i < lanes<T>; ++i)
          square[i] = j + i < columns ? load_some(d, b.data + ((j + i) * b.column_stride + first), count) : hn::Zero(d);
        transpose_tile(d, square);
        HWY_UNROLL(16)
        for (int i = 0; i < lanes<T>; ++i) {
          if (i < count) hn::Store(square[i], d, to + ((tap * depth + row) * stride + j));
          row += ++tap == taps_ ? 1 : 0;
          if (tap == taps_) tap = 0;
        }
      }
    }
  }

  void choose_rows(Tile<T>& t, int64_t term, int64_t row, int64_t rows) const {
    T* const packed_a = packed_b_ + b_room;
    if (packs_a_ && row % packed_rows == 0) {
      tiles::copy_rows(std::min(packed_rows, p_.m - row), std::min(depth_, p_.k - term), starting_at(p_.a, row, term),
                       packed_a, a_stride);
    }
    for (int64_t i = row; i < row + rows; ++i) {
      t.a[i - row] = packs_a_             ? packed_a + i % packed_rows * a_stride
                     : p_.rows != nullptr ? p_.a.data + (p_.rows[i] + term)
                                          : starting_at(p_.a, i, term).data;
    }
  }

  void run_block(int64_t term, int64_t first_column, bool activates) const {
    const int64_t depth = std::min(depth_, p_.k - term), end = std::min(first_column + width_, p_.n);
    const int64_t tile_count = ((p_.m - 1) / max_rows + 1) * ((end - first_column - 1) / panel_ + 1);
    const bool is_last = term + depth == p_.k;
    Tile<T> t;
    t.taps = p_.taps.data();
    t.runs = taps_ / adjacent_taps_;
    t.taps_in_run = adjacent_taps_;
    t.length = depth * adjacent_taps_;
    t.a_step = packs_a_ ? 1 : p_.a.column_stride;
    t.c_row_stride = p_.c_row_stride;
    t.accumulate = p_.accumulate || term > 0;
    t.epilogue = is_last ? p_.epilogue : nullptr;
    t.ahead = block_after(term, first_column, tile_count * depth * taps_);
    for (int64_t row = 0, rows = 0; row < p_.m; row += rows) {
      // A last tile of one or two rows would have too few sums to hide their latency.
      const int64_t left = packs_a_ ? std::min(p_.m - row, packed_rows - row % packed_rows) : p_.m - row;
      rows = left <= max_rows ? left : left <= max_rows + 2 && row > 0 ? 4 : max_rows;
      choose_rows(t, term, t.row = row, rows);
      for (t.column = first_column; t.column < end; t.column += panel_) {
        const int64_t columns = std::min(panel_, end - t.column), vectors = (columns - 1) / lanes<T> + 1;
        t.last_count = columns - (vectors - 1) * lanes<T>;
        t.c = p_.c + (row * p_.c_row_stride + t.column);
        t.b = t.packed = packed_b_ + (t.column - first_column) * depth * taps_;
        t.b_step = vectors * lanes<T>;
        t.b_run_step = t.b_step * t.length;
        bool packs = false;
        if (row == 0) {
          const Matrix<T> b = starting_at(p_.b, term, t.column);
          if (b.column_stride == 1 && t.last_count == lanes<T>) {
            t.b = b.data;
            t.b_step = b.row_stride;
            t.b_run_step = p_.tap_stride * adjacent_taps_;
            packs = rows < p_.m;
          } else {
            pack(b, depth, columns, t.packed);
          }
        }
        all_tiles<T>[vectors - 1][packs ? max_rows : rows - 1](t);
      }
      if (is_last && activates) activate(p_.c + (row * p_.c_row_stride + first_column), rows, end - first_column);
    }
  }

  const PackedProduct<T>& p_;
  int64_t taps_, depth_, panel_, width_ = 0, adjacent_taps_ = 1;
  bool packs_a_;
  T* packed_b_;
};

void multiply_floats(const PackedProduct<float>& p) { Blocks<float>(p).run(); }
void multiply_doubles(const PackedProduct<double>& p) { Blocks<double>(p).run(); }

void finish(const Epilogue& epilogue, float* c, int64_t row_stride, int64_t rows, int64_t columns) {
  constexpr int together = 8;
  for (int64_t row = 0; row < rows; row += together) {
    const auto count = static_cast<int>(std::min<int64_t>(together, rows - row));
    for (int64_t column = 0; column < columns && epilogue.count > 0; column += lanes<float>) {
      float* const corner = c + (row * row_stride + column);
      Sums<float, together, 1> sums(std::min<int64_t>(lanes<float>, columns - column));
      sums.combine({corner, row_stride, 1}, count, [](auto, auto stored) HWY_ATTR { return stored; });
      sums.run_stages(epilogue, row, column, count);
      sums.store(corner, row_stride, count);
    }
    epilogue.activate(c + row * row_stride, row_stride, count, columns);
  }
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_doubles);
HWY_EXPORT(finish);

void packed_gemm(const PackedProduct<float>& product) { HWY_DYNAMIC_DISPATCH(multiply_floats)(product); }

void packed_gemm(const PackedProduct<double>& product) { HWY_DYNAMIC_DISPATCH(multiply_doubles)(product); }

void run_epilogue(const Epilogue& epilogue, float* c, std::int64_t row_stride, std::int64_t rows,
                  std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(finish)(epilogue, c, row_stride, rows, columns);
}

}  // namespace ndtape::detail::cpu
#endif
