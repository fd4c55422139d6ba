// Convolution as matrix products on tiles of windows, each laid out as columns in a buffer that stays in the cache.

#include "kernels/convolution.hpp"

#include <algorithm>
#include <optional>

#include "core/visit_dtype.hpp"
#include "kernels/cpu/columns.hpp"
#include "kernels/cpu/gemm.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// The matrix of one tile of windows at a time.
template <class T> class Columns {
 public:
  /// The windows in a tile: whole register tiles, of which the buffer holds as many as fit in 256 KiB.
  static int64_t width_for(const ConvolutionSizes& s) {
    constexpr int64_t unit = 256 / sizeof(T), line = 64 / sizeof(T);
    const int64_t count = std::max<int64_t>(s.windows.count(), 1);
    const int64_t most = std::clamp<int64_t>(1024 / std::max<int64_t>(s.terms, 1), 2, 32) * unit;
    return count <= most + most / 2 ? (count + line - 1) / line * line : most;
  }
  static int64_t tiles_for(const ConvolutionSizes& s) { return (s.windows.count() + width_for(s) - 1) / width_for(s); }

  explicit Columns(const ConvolutionSizes& s)
      : s_(s),
        width_(width_for(s)),
        // An odd number of cache lines from row to row spreads a column over the cache's sets.
        stride_((width_ / (64 / sizeof(T)) | 1) * (64 / sizeof(T))),
        direct_(s.windows.are_cells()),
        buffer_({direct_ ? 0 : s.terms, stride_}) {}

  void choose(int64_t tile) {
    if (tile_ && tile_->begin == tile * width_) return;
    tile_.emplace(s_.windows, tile * width_, std::min(width_, s_.windows.count() - tile * width_));
    zeroed_ = false;
  }
  int64_t begin() const { return tile_->begin; }
  int64_t count() const { return tile_->count; }

  Matrix<T> gathered(const T* planes) {
    if (direct_) return {planes + begin(), s_.windows.cells(), 1};
    // The padding lies in the same entries for every example.
    if (!std::exchange(zeroed_, true)) std::fill(buffer_.begin(), buffer_.end(), T{0});
    column_loops<T>().gather(*tile_, s_.inputs, planes, buffer_.begin(), stride_);
    return {buffer_.begin(), stride_, 1};
  }

  /// Adds the matrix a · b to the cells that it stands for.
  void scatter(const Matrix<T>& a, const Matrix<T>& b, T* planes, bool threaded) {
    T* const to = direct_ ? planes + begin() : buffer_.begin();
    run_product<T>({s_.terms, count(), s_.outputs, a, b, to, direct_ ? s_.windows.cells() : stride_, false}, threaded);
    if (!direct_) column_loops<T>().scatter(*tile_, s_.inputs, planes, to, stride_);
  }

 private:
  const ConvolutionSizes& s_;
  int64_t width_, stride_;
  bool direct_, zeroed_ = false;
  Buffer<T> buffer_;
  std::optional<WindowTile> tile_;
};

/// How many tasks to cut `items` into. One means that the products are left to split themselves.
int tasks_for(const ConvolutionSizes& s, int64_t items) {
  const double work = static_cast<double>(s.parts() * s.terms) * static_cast<double>(s.windows.count()) *
                      static_cast<double>(s.outputs + 16);
  const int tasks = task_count(static_cast<int64_t>(std::min(work, 1e18)), 1 << 19);
  return items < int64_t{4} * tasks && items % tasks != 0 ? 1 : tasks;
}

/// Calls `work(task, begin, end, threaded)` for each task's items.
template <class Work> void in_tasks(int tasks, int64_t items, const Work& work) {
  if (tasks == 1) return work(0, int64_t{0}, items, true);
  run_tasks(tasks,
            [&](int task) { work(task, part_begin(items, tasks, task), part_begin(items, tasks, task + 1), false); });
}

template <class T> void convolve(const KernelCall& call) {
  const ConvolutionSizes s(call, call.input(0).shape, call.input(1).shape, call.output().shape);
  const Dense<T> x(call, 0), weight(call, 1);
  const std::optional<Dense<T>> bias = call.num_inputs() == 3 ? std::optional(Dense<T>(call, 2)) : std::nullopt;
  const int64_t tiles = Columns<T>::tiles_for(s), windows = s.windows.count();
  const auto run = [&](Columns<T>& columns, int64_t tile, int64_t part, bool threaded) {
    columns.choose(tile);
    T* const y = call.output().data<T>() + s.output_of(part) + columns.begin();
    for (int64_t out = 0; bias && out < s.outputs; ++out)
      std::fill_n(y + out * windows, columns.count(), (*bias)[part % s.groups * s.outputs + out]);
    run_product<T>({s.outputs,
                    columns.count(),
                    s.terms,
                    {weight.begin() + s.weights_of(part), s.terms, 1},
                    columns.gathered(x.begin() + s.input_of(part)),
                    y,
                    windows,
                    bias.has_value()},
                   threaded);
  };
  in_tasks(tasks_for(s, tiles * s.parts()), tiles * s.parts(), [&](int, int64_t begin, int64_t end, bool threaded) {
    // Tasks get whole examples where they can, so that a short last tile unbalances nothing.
    Columns<T> columns(s);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      for (int64_t part = (begin - tile + tiles - 1) / tiles; part * tiles + tile < end; ++part)
        run(columns, tile, part, threaded);
    }
  });
}

template <class T> void convolve_transposed(const KernelCall& call) {
  const ConvolutionSizes s(call, call.output().shape, call.input(1).shape, call.input(0).shape);
  const Dense<T> y(call, 0), weight(call, 1);
  T* const x = call.output().data<T>();
  in_tasks(tasks_for(s, s.parts()), s.parts(), [&](int, int64_t begin, int64_t end, bool threaded) {
    Columns<T> columns(s);
    const int64_t tiles = Columns<T>::tiles_for(s);
    for (int64_t part = begin; part < end; ++part) {
      if (!s.windows.are_cells()) std::fill(x + s.input_of(part), x + s.input_of(part + 1), T{0});
      for (int64_t tile = 0; tile < tiles; ++tile) {
        columns.choose(tile);
        columns.scatter({weight.begin() + s.weights_of(part), 1, s.terms},
                        {y.begin() + s.output_of(part) + columns.begin(), s.windows.count(), 1}, x + s.input_of(part),
                        threaded);
      }
    }
  });
}

/// It computes each group's weights transposed, so that the large operand is read where it lies.
template <class T> void convolve_weights(const KernelCall& call) {
  const ConvolutionSizes s(call, call.input(0).shape, call.output().shape, call.input(1).shape);
  const Dense<T> x(call, 0), y(call, 1);
  const int tasks = tasks_for(s, s.parts());
  const int64_t size = call.output().size;
  const Buffer<T> sums({tasks, size});
  in_tasks(tasks, s.parts(), [&](int task, int64_t begin, int64_t end, bool threaded) {
    T* const own = std::fill_n(sums.begin() + task * size, size, T{0}) - size;
    Columns<T> columns(s);
    for (int64_t tile = 0; tile < Columns<T>::tiles_for(s); ++tile) {
      columns.choose(tile);
      for (int64_t part = begin; part < end; ++part) {
        run_product<T>({s.terms,
                        s.outputs,
                        columns.count(),
                        columns.gathered(x.begin() + s.input_of(part)),
                        {y.begin() + s.output_of(part) + columns.begin(), 1, s.windows.count()},
                        own + s.weights_of(part),
                        s.outputs,
                        true},
                       threaded);
      }
    }
  });
  for (int task = 1; task < tasks; ++task) {
    for (int64_t i = 0; i < size; ++i) sums[i] += sums[task * size + i];
  }
  const Shape shape{s.groups, s.outputs, s.terms};
  const RawArray to{{shape, contiguous_strides(shape)}, call.output().data<T>(), size, dtype_of<T>, true};
  copy_elements(to, {{shape, {s.outputs * s.terms, 1, s.outputs}}, sums.begin(), size, dtype_of<T>, false});
}

}  // namespace

void add_convolution(const OpTable& table) {
  for_each_type(float_types, [&]<class T>(T) {
    table.add_kernel("convolve", Backend::cpu, dtype_of<T>, convolve<T>);
    table.add_kernel("convolve_transposed", Backend::cpu, dtype_of<T>, convolve_transposed<T>);
    table.add_kernel("convolve_weights", Backend::cpu, dtype_of<T>, convolve_weights<T>);
  });
}

}  // namespace ndtape::detail::cpu
