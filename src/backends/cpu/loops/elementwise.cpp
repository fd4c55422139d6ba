// The driver of element-wise ops, which turns any layout into runs, and the kernels on top of it.

#include "backends/cpu/loops/elementwise.hpp"

#include <cstdlib>
#include <limits>
#include <utility>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/loops/tiles.hpp"
#include "backends/cpu/scratch.hpp"
#include "ndtape/ops/piecewise.hpp"
#include "runtime/copy.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// The output and then the inputs.
constexpr int max_arrays = 1 + max_run_inputs;
constexpr int64_t cache_line = 64;

/// Where one run reads and writes.
struct RunArguments {
  void pass_to(const SimdRun& run, int64_t count) const {
    run.function(data[0], data[1], data[2], data[3], repeated, count);
  }
  /// The arguments `count` steps on.
  RunArguments after(int64_t count, const std::array<int64_t, max_arrays>& steps) const {
    RunArguments next = *this;
    for (int i = 0; i < max_arrays; ++i) next.data[i] += count * steps[i];
    return next;
  }

  std::array<char*, max_arrays> data{};
  unsigned repeated = 0;
};

/// Any layout, as tiles. Columns go along the output's nearest axis, and rows along one other.
class TiledOp {
 public:
  TiledOp(const SimdRun& run, const std::array<const RawArray*, max_arrays>& arrays, int count)
      : run_(run),
        arrays_(arrays),
        count_(count),
        loop_(arrays[0]->shape, arrays),
        columns_(loop_, 0),
        rows_(loop_, 1) {
    const int transposed = transposed_axis();
    if (transposed > 0) {
      // Long enough both ways for the prefetcher, and small enough for the second-level cache.
      const int64_t side = item(1) > 8 ? 64 : 128;
      rows_ = {loop_, transposed};
      rows_.limit_step(side);
      columns_.limit_step(std::max(side, tile_size / rows_.step));
      rows_.limit_step(std::max(side, tile_size / columns_.step));
    } else {
      for (int axis = 2; axis < loop_.rank() && columns_.size * rows_.size < long_row; ++axis) {
        if (loop_.axis(axis).size > rows_.size) rows_ = {loop_, axis};
      }
      if (loop_.size() > tile_size) {
        columns_.limit_step(tile_size);
        rows_.limit_step(tile_size / columns_.step);
      }
    }
    // A large transposition is quicker through a buffer, which lets it both read and write in order.
    const bool crosses_memory = transposed > 0 && loop_.size() > tile_size && std::min(rows_.step, columns_.step) >= 16;
    copies_directly_ = run.effort == Effort::copy && !crosses_memory;
  }

  void run() const {
    const auto tiles = tiles_of(loop_, rows_, columns_);
    const auto cover = [&](int64_t begin, int64_t end) {
      std::array<GatheredTile, max_arrays> gathered;
      tiles.for_each(begin, end, [&](const auto& at) { run_tile(at, gathered); });
    };
    if (loop_.size() < 2 * grain_of(run_.effort)) return cover(0, tiles.size());
    parallel_for(tiles.size(), grain_of(run_.effort) / (loop_.size() / tiles.size()), cover);
  }

 private:
  /// The elements in a tile that no operand crosses: buffers of this size stay in the first-level cache.
  static constexpr int64_t tile_size = 2048;
  /// Shorter rows are not worth a call each.
  static constexpr int64_t long_row = 64;
  /// Not a multiple of the page size, which would put the same element of every buffer in one cache set.
  static constexpr int64_t buffer_bytes = scratch_bytes / max_arrays - 17 * cache_line;

  int64_t item(int array) const { return item_size(arrays_[array]->dtype); }

  /// The axis along which some input's elements lie nearer than they do along the columns, or 0.
  int transposed_axis() const {
    int nearest = 0;
    for (int i = 1; i < count_ && nearest == 0; ++i) {
      for (int axis = 1; axis < loop_.rank(); ++axis) {
        const int64_t stride = std::abs(loop_.axis(axis).strides[i]);
        if (stride != 0 && stride < std::abs(loop_.axis(nearest).strides[i])) nearest = axis;
      }
    }
    return nearest;
  }

  void run_tile(const StridedLoop<max_arrays + 2>::Bytes& at, std::array<GatheredTile, max_arrays>& gathered) const {
    const int64_t rows = rows_.count_from(at[max_arrays]), columns = columns_.count_from(at[max_arrays + 1]);
    const auto tile_of = [&](int i) {
      return Tile{arrays_[i]->bytes() + at[i], rows_.strides[i], columns_.strides[i]};
    };
    if (copies_directly_) return copy_tile(tile_of(0), tile_of(1), rows, columns, item(0));

    const bool one_run = columns_.step < long_row;
    RunArguments arguments;
    std::array<int64_t, max_arrays> row_steps{};
    for (int i = 0; i < count_; ++i) {
      Tile tile = tile_of(i);
      const bool repeated = i > 0 && tile.column_stride == 0;
      const bool rows_follow = rows == 1 || tile.row_stride == columns * tile.column_stride;
      if ((tile.column_stride == item(i) || repeated) && (rows_follow || !one_run)) {
        if (repeated) arguments.repeated |= 1U << (i - 1);
      } else {
        // An odd number of cache lines from row to row spreads a column over the cache's sets.
        const int64_t row_bytes =
            one_run ? columns * item(i) : ((columns * item(i) + cache_line - 1) / cache_line | 1) * cache_line;
        const Tile buffer{static_cast<char*>(thread_scratch()) + i * buffer_bytes, row_bytes, item(i)};
        if (i > 0) gathered[i].gather(buffer, tile, rows, columns, item(i));
        tile = buffer;
      }
      arguments.data[i] = tile.data;
      row_steps[i] = tile.row_stride;
    }
    if (one_run) {
      arguments.pass_to(run_, rows * columns);
    } else {
      for (int64_t row = 0; row < rows; ++row) arguments.after(row, row_steps).pass_to(run_, columns);
    }
    if (const Tile output = tile_of(0); output.data != arguments.data[0]) {
      copy_tile(output, {arguments.data[0], row_steps[0], item(0)}, rows, columns, item(0));
    }
  }

  const SimdRun& run_;
  const std::array<const RawArray*, max_arrays>& arrays_;
  int count_;
  StridedLoop<max_arrays> loop_;
  Cut<max_arrays> columns_, rows_;
  bool copies_directly_;
};

/// Whether the whole op is one run, and if so its arguments.
template <class Inputs>
[[gnu::always_inline]] inline bool is_one_run(const RawArray& output, const Inputs& inputs, RunArguments& arguments) {
  if (!output.contiguous) return false;
  arguments.data[0] = output.bytes();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const RawArray& input = *inputs[i];
    if (input.size == output.size ? !input.contiguous : input.size != 1) return false;
    if (input.size != output.size) arguments.repeated |= 1U << i;
    arguments.data[i + 1] = input.bytes();
  }
  return true;
}

template <std::size_t... I> [[gnu::noinline]] void run_any_call(const SimdRun& run, const Call& call) {
  run_elementwise(run, raw(call.outputs[0]), std::array{&raw(call.inputs[I])...});
}

/// Runs an op on these of a call's inputs. A small op that is one run stays in registers.
template <std::size_t... I> [[gnu::always_inline]] inline void run_call(const SimdRun& run, const Call& call) {
  const RawArray& output = raw(call.outputs[0]);
  RunArguments arguments;
  if (output.size < grain_of(Effort::heavy) && is_one_run(output, std::array{&raw(call.inputs[I])...}, arguments)) {
    return arguments.pass_to(run, output.size);
  }
  run_any_call<I...>(run, call);
}

[[gnu::noinline]] void run_arithmetic(const KernelCall& kernel_call, std::size_t index) {
  const SimdRun& run = arithmetic_runs()[index];
  const Call& call = call_of(kernel_call);
  if (call.inputs.size() == 2) return run_call<0, 1>(run, call);
  return call.inputs.size() == 1 ? run_call<0>(run, call) : run_call<0, 1, 2>(run, call);
}

template <std::size_t Index> void arithmetic(const KernelCall& call) { run_arithmetic(call, Index); }

template <std::size_t... Index> void add_arithmetic(const OpTable& table, std::index_sequence<Index...>) {
  static constexpr Kernel kernels[] = {arithmetic<Index>...};
  const Kernel* kernel = kernels;
  for (const SimdRun& run : arithmetic_runs()) table.add_kernel(run.op, Backend::cpu, run.dtype, *kernel++);
}

template <class T> void clip(const KernelCall& call) {
  static const auto index = find_run("clip", dtype_of<T>, dtype_of<T>) - arithmetic_runs().data();
  const auto& p = params<ops::Clip::Params>(call);
  T low = p.min ? p.min->to<T>() : -std::numeric_limits<T>::infinity();
  T high = p.max ? p.max->to<T>() : std::numeric_limits<T>::infinity();
  const RawArray lowest{{}, &low, 1, dtype_of<T>}, highest{{}, &high, 1, dtype_of<T>};
  run_elementwise(arithmetic_runs()[index], call.output(), std::array{&call.input(0), &lowest, &highest});
}

void copy_or_convert(const KernelCall& call) {
  const SimdRun* run = conversion_run(call.input(0).dtype, call.output().dtype);
  if (run == nullptr) return convert_elements(call.output(), call.input(0));
  run_call<0>(*run, call_of(call));
}

}  // namespace

void run_elementwise(const SimdRun& run, const RawArray& output, std::span<const RawArray* const> inputs) {
  // Places past the last input repeat the output, which keeps no axes from merging.
  std::array<const RawArray*, max_arrays> arrays;
  arrays.fill(&output);
  std::copy(inputs.begin(), inputs.end(), arrays.begin() + 1);
  const int count = 1 + static_cast<int>(inputs.size());
  RunArguments arguments;
  if (!is_one_run(output, inputs, arguments)) return TiledOp(run, arrays, count).run();

  std::array<int64_t, max_arrays> steps{};
  for (int i = 0; i < count; ++i) steps[i] = arrays[i]->size == output.size ? item_size(arrays[i]->dtype) : 0;
  // Threads get whole cache lines, whatever the size of an element.
  parallel_for((output.size - 1) / cache_line + 1, grain_of(run.effort) / cache_line, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * cache_line;
    arguments.after(first, steps).pass_to(run, std::min(end * cache_line, output.size) - first);
  });
}

void add_elementwise(const OpTable& table) {
  add_arithmetic(table, std::make_index_sequence<arithmetic_run_count>());
  // These replace the plain ones, because the bounds are attributes.
  table.add_kernel("clip", Backend::cpu, DType::float32, clip<float>);
  table.add_kernel("clip", Backend::cpu, DType::float64, clip<double>);
  for (int index = 0; index < dtype_count; ++index) {
    const auto dtype = static_cast<DType>(index);
    for (const auto op : {"copy", "astype", "stop_gradient"})
      table.add_kernel(op, Backend::cpu, dtype, copy_or_convert);
    if (dtype != DType::boolean) table.add_kernel("positive", Backend::cpu, dtype, copy_or_convert);
  }
}

}  // namespace ndtape::detail::cpu
