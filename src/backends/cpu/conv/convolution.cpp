// Convolution as matrix products on tiles of windows. A tile's matrix has a row for each tap of each channel.

#include "backends/convolution.hpp"

#include <algorithm>
#include <optional>

#include "backends/cpu/conv/channel_lanes.hpp"
#include "backends/cpu/conv/columns.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/gemm/indirect_gemm.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/layer_kernels.hpp"
#include "runtime/parallel.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t tile_bytes = 384 << 10;

/// The windows in a tile of so many rows, with `extra` more columns: whole register tiles, evenly shared.
template <class T> int64_t tile_width(int64_t windows, int64_t rows, int64_t extra) {
  constexpr int64_t unit = 256 / sizeof(T);
  const int64_t room = tile_bytes / static_cast<int64_t>(sizeof(T)) / std::max<int64_t>(rows, 1) - extra;
  const int64_t most = std::clamp(room, 3 * unit, 32 * unit), tiles = std::max<int64_t>((windows + most / 2) / most, 1);
  return std::max<int64_t>(tiles == 1 ? windows : ((windows + tiles - 1) / tiles + unit - 1) / unit * unit, 1);
}

/// Taps that differ only along the first spatial axis see the same cells, some windows apart. So they share one row
/// of the buffer, which for a 3 by 3 kernel saves two thirds of the copying.
template <class T> struct Unfolding {
  Unfolding(const ConvolutionSizes& s, const WindowParams& p) : copied(s.windows), offsets(s.terms) {
    const int64_t stride = p.stride[0], dilation = p.dilation[0], taps = s.kernel[2], count = s.windows.count();
    const int64_t per_step = element_count(sub_shape(s.grid, 3, s.grid.rank()));
    const int64_t inner_taps = element_count(sub_shape(s.kernel, 3, s.kernel.rank()));
    int64_t kept = stride == 1 || dilation == 1 ? std::min(stride, taps) : taps;
    const auto shift = [&](int64_t tap) { return tap / kept * dilation; };
    width = tile_width<T>(count, s.inputs * kept * inner_taps, 0);
    // Sharing must save more than the longer rows cost.
    if (kept < taps && shift(taps - 1) > (taps - kept) * width / kept / std::max<int64_t>(per_step, 1)) kept = taps;
    halo = kept == taps ? 0 : shift(taps - 1) * per_step;
    width = tile_width<T>(count, s.inputs * kept * inner_taps, halo);
    row_stride = row_stride_for<T>(width + halo + 64 / static_cast<int64_t>(sizeof(T)));
    Shape grid = s.grid, kernel = s.kernel;
    grid[2] += kept == taps ? 0 : shift(taps - 1);
    kernel[2] = kept;
    copied = Windows(p, s.plane, grid, kernel);
    for (int64_t term = 0, each = s.windows.taps(); term < s.terms; ++term) {
      offsets[term] = term >= each ? offsets[term - each] + kept * inner_taps * row_stride
                                   : (term / inner_taps % kept * inner_taps + term % inner_taps) * row_stride +
                                         shift(term / inner_taps) * per_step;
    }
  }

  Windows copied;
  PoolVector<int64_t> offsets;
  int64_t width, halo, row_stride;
};

/// One task's buffer.
template <class T> class Unfolded {
 public:
  Unfolded(const ConvolutionSizes& s, const Unfolding<T>& how)
      : s_(s), how_(how), buffer_({s.inputs * how.copied.taps(), how.row_stride}) {}

  /// Moves to the first tile of a range of windows.
  void choose(int64_t first, int64_t end) {
    begin = first;
    count = std::min(how_.width, end - first);
    // The padding lies in the same entries for every example. Past the first tile, only those are cleared.
    const bool is_first = !tile_;
    tile_.emplace(how_.copied, begin, count + how_.halo);
    if (is_first) return std::fill(buffer_.begin(), buffer_.end(), T{0});
    for (int64_t tap = 0; tap < tile_->taps; ++tap) {
      int64_t from = 0;
      const auto clear_up_to = [&](int64_t end) {
        for (int64_t row = tap; from < end && row < s_.inputs * tile_->taps; row += tile_->taps)
          std::fill_n(buffer_.begin() + row * how_.row_stride + from, end - from, T{0});
      };
      for (const Segment& segment : tile_->segments(tap)) {
        clear_up_to(segment.window);
        from = segment.window + segment.count;
      }
      clear_up_to(tile_->count);
    }
  }
  Rows<T> rows(const T* planes) const {
    column_loops<T>().gather(*tile_, s_.inputs, planes, buffer_.begin(), how_.row_stride);
    return {buffer_.begin(), how_.offsets.data()};
  }

  int64_t begin = 0, count = 0;

 private:
  const ConvolutionSizes& s_;
  const Unfolding<T>& how_;
  Buffer<T> buffer_;
  std::optional<WindowTile> tile_;
};

PoolVector<int64_t> multiples(int64_t count, int64_t step) {
  PoolVector<int64_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
  return offsets;
}

int tasks_for(const ConvolutionSizes& s) {
  const double work = static_cast<double>(s.parts() * s.terms) * static_cast<double>(s.windows.count()) *
                      static_cast<double>(s.outputs + 16);
  return task_count(static_cast<int64_t>(std::min(work, 1e18)), 1 << 19);
}

/// Gives each task its share of the parts or, where those are few, of the windows or else of some rows.
struct Share {
  Share(int tasks, int task, int64_t parts, int64_t windows, int64_t rows) : ends{parts, windows, rows} {
    constexpr int64_t unit = 16;
    const int cut = parts % tasks == 0 || parts >= int64_t{6} * tasks ? 0 : windows >= 8 * unit * tasks ? 1 : 2;
    const auto start = [&, size = ends[cut]](int index) {
      return cut == 1 && index < tasks ? part_begin(size, tasks, index) / unit * unit : part_begin(size, tasks, index);
    };
    begins[cut] = start(task);
    ends[cut] = start(task + 1);
  }
  std::array<int64_t, 3> begins{}, ends;
};

template <class Work> void in_tasks(int tasks, const Work& work) { tasks == 1 ? work(0) : run_tasks(tasks, work); }

template <class T>
void convolve_unfolding(const ConvolutionSizes& s, const WindowParams& p, const T* x, const T* weight, const T* bias,
                        T* y) {
  const int64_t windows = s.windows.count();
  const Buffer<T> starts({s.groups * s.outputs});
  bias != nullptr ? std::copy_n(bias, s.groups * s.outputs, starts.begin())
                  : std::fill_n(starts.begin(), s.groups * s.outputs, T{0});
  if (s.terms == 0) {
    for (int64_t i = 0; i < s.parts() * s.outputs; ++i)
      std::fill_n(y + i * windows, windows, starts[i % (s.groups * s.outputs)]);
    return;
  }
  const Unfolding<T> how(s, p);
  const PoolVector<int64_t> weight_rows = multiples(s.outputs, s.terms);
  const int tasks = tasks_for(s);
  in_tasks(tasks, [&](int task) {
    const auto [begins, ends] = Share(tasks, task, s.parts(), windows, s.outputs);
    Unfolded<T> unfolded(s, how);
    for (int64_t first = begins[1], out = begins[2]; first < ends[1]; first += how.width) {
      unfolded.choose(first, ends[1]);
      for (int64_t part = begins[0]; part < ends[0]; ++part) {
        indirect_loops<T>().multiply({ends[2] - out,
                                      unfolded.count,
                                      s.terms,
                                      {weight + s.weights_of(part), weight_rows.data() + out},
                                      unfolded.rows(x + s.input_of(part)),
                                      y + s.output_of(part) + out * windows + unfolded.begin,
                                      windows,
                                      starts.begin() + part % s.groups * s.outputs + out});
      }
    }
  });
}

template <class T>
void convolve_into(const ConvolveParams& p, const RawArray& x, const RawArray& weight, const T* bias,
                   const RawArray& y) {
  const ConvolutionSizes s(p, x.shape, weight.shape, y.shape);
  if constexpr (std::is_same_v<T, float>) {
    if (convolve_with_channels_in_lanes(s, p, x, weight, bias, y)) return;
  }
  NDArray kept_x, kept_weight;
  convolve_unfolding(s, p, contiguous(x, kept_x).template data<T>(), contiguous(weight, kept_weight).template data<T>(),
                     bias, y.data<T>());
}

template <class T> void convolve(const KernelCall& call) {
  const std::optional<Dense<T>> bias = call.num_inputs() == 3 ? std::optional(Dense<T>(call, 2)) : std::nullopt;
  convolve_into(params<ConvolveParams>(call), call.input(0), call.input(1), bias ? bias->begin() : nullptr,
                call.output());
}

/// Copies an array that is given by the strides of each axis on both sides.
template <class T>
void copy_strided(const Shape& shape, T* to, const Strides& to_strides, const T* from, const Strides& from_strides) {
  const auto view = [&](const T* data, const Strides& strides) {
    return RawArray{{shape, strides}, const_cast<T*>(data), element_count(shape), dtype_of<T>, false};
  };
  copy_elements(view(to, to_strides), view(from, from_strides));
}

/// Without strides it is a convolution too, with the kernel reversed and the channels exchanged.
template <class T> void convolve_reversed(const KernelCall& call, const ConvolutionSizes& s, const T* weight) {
  ConvolveParams p = params<ConvolveParams>(call);
  for (int axis = 0; axis < p.before.rank(); ++axis)
    p.before[axis] = (s.kernel[axis + 2] - 1) * p.dilation[axis] - p.before[axis];
  Shape kernel = s.kernel;
  kernel[0] = s.groups * s.inputs;
  kernel[1] = s.outputs;
  const NDArray reversed = allocate(kernel, dtype_of<T>);
  const int64_t taps = s.windows.taps(), each = s.outputs * s.terms;
  for (int64_t row = 0; row < s.groups * s.outputs; ++row) {
    T* const to = raw(reversed).data<T>() + row / s.outputs * each + row % s.outputs * taps;
    for (int64_t in = 0; in < s.inputs; ++in) {
      const T* const from = weight + row * s.terms + in * taps;
      std::reverse_copy(from, from + taps, to + in * s.outputs * taps);
    }
  }
  p.size = sub_shape(s.plane, 2, s.plane.rank());
  convolve_into<T>(p, call.input(0), raw(reversed), nullptr, call.output());
}

template <class T> void convolve_transposed(const KernelCall& call) {
  const auto& p = params<ConvolveParams>(call);
  if (std::is_same_v<T, float> && transposes_by_phases(p, call.input(0).shape, call.input(1).shape))
    return convolve_by_phases(p, call.input(0), call.input(1), call.output());
  const ConvolutionSizes s(p, call.output().shape, call.input(1).shape, call.input(0).shape);
  const Dense<T> weight(call, 1);
  const int64_t windows = s.windows.count(), width = tile_width<T>(windows, s.terms, 0),
                stride = row_stride_for<T>(width);
  // With few input channels that would leave the register tiles mostly empty.
  if (std::ranges::count(p.stride, 1) == p.stride.rank() && s.inputs >= std::min<int64_t>(s.outputs, 4))
    return convolve_reversed(call, s, weight.begin());
  const Dense<T> y(call, 0);
  const int tasks = s.parts() % tasks_for(s) == 0 || s.parts() >= int64_t{4} * tasks_for(s) ? tasks_for(s) : 1;
  in_tasks(tasks, [&](int task) {
    const int64_t begin = part_begin(s.parts(), tasks, task), end = part_begin(s.parts(), tasks, task + 1);
    T* const x = call.output().data<T>();
    std::fill(x + s.input_of(begin), x + s.input_of(end), T{0});
    const Buffer<T> matrix({s.terms, stride});
    for (int64_t first = 0; first < windows; first += width) {
      const WindowTile tile(s.windows, first, std::min(width, windows - first));
      for (int64_t part = begin; part < end; ++part) {
        run_product<T>({s.terms,
                        tile.count,
                        s.outputs,
                        {weight.begin() + s.weights_of(part), 1, s.terms},
                        {y.begin() + s.output_of(part) + first, windows, 1},
                        matrix.begin(),
                        stride,
                        false},
                       tasks == 1);
        column_loops<T>().scatter(tile, s.inputs, x + s.input_of(part), matrix.begin(), stride);
      }
    }
  });
}

/// It computes each group's weights transposed, so that the unfolded input is read where it lies.
template <class T> void convolve_weights(const KernelCall& call) {
  const auto& p = params<ConvolveParams>(call);
  const ConvolutionSizes s(p, call.input(0).shape, call.output().shape, call.input(1).shape);
  const Dense<T> x(call, 0), y(call, 1);
  const Unfolding<T> how(s, p);
  const int tasks = tasks_for(s);
  const int64_t size = call.output().size, windows = s.windows.count(), stride = row_stride_for<T>(s.outputs);
  const PoolVector<int64_t> turned_rows = multiples(how.width, stride);
  const Buffer<T> sums({tasks, size});
  in_tasks(tasks, [&](int task) {
    const auto [begins, ends] = Share(tasks, task, s.parts(), windows, s.terms);
    T* const own = std::fill_n(sums.begin() + task * size, size, T{0}) - size;
    Unfolded<T> unfolded(s, how);
    const Buffer<T> turned({s.outputs < 4 ? 0 : how.width, stride});
    std::fill(turned.begin(), turned.end(), T{0});
    for (int64_t first = begins[1], term = begins[2]; first < ends[1]; first += how.width) {
      unfolded.choose(first, ends[1]);
      for (int64_t part = begins[0]; part < ends[0]; ++part) {
        const Rows<T> a{unfolded.rows(x.begin() + s.input_of(part)).data, how.offsets.data() + term};
        const T* const g = y.begin() + s.output_of(part) + unfolded.begin;
        T* const c = own + s.weights_of(part) + term * s.outputs;
        for (int64_t out = 0; s.outputs < 4 && out < s.outputs; ++out)
          indirect_loops<T>().add_dots(ends[2] - term, unfolded.count, a, g + out * windows, c + out, s.outputs);
        if (s.outputs < 4) continue;
        copy_strided<T>({unfolded.count, s.outputs}, turned.begin(), {stride, 1}, g, {1, windows});
        indirect_loops<T>().multiply({ends[2] - term,
                                      s.outputs,
                                      unfolded.count,
                                      a,
                                      {turned.begin(), turned_rows.data()},
                                      c,
                                      s.outputs,
                                      nullptr});
      }
    }
  });
  for (int task = 1; task < tasks; ++task) {
    for (int64_t i = 0; i < size; ++i) sums[i] += sums[task * size + i];
  }
  const int64_t each = s.outputs * s.terms;
  copy_strided<T>({s.groups, s.outputs, s.terms}, call.output().data<T>(), {each, s.terms, 1}, sums.begin(),
                  {each, 1, s.outputs});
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
