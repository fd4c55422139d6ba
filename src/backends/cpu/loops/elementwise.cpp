// The driver of element-wise ops, which turns any layout into runs, and the kernels on top of it.

#include "backends/cpu/loops/elementwise.hpp"

#include <bit>
#include <cstdlib>
#include <utility>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/loops/tiles.hpp"
#include "backends/cpu/scratch.hpp"
#include "runtime/copy.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// The output and then the inputs.
constexpr int max_arrays = 1 + max_run_inputs;
constexpr int64_t cache_line = 64;

/// A run, with the conversions that operands of other dtypes need.
class ConvertingRun {
 public:
  ConvertingRun(const SimdRun& run, const std::array<const RawArray*, max_arrays>& arrays, int count)
      : run_(run), direct_(run.function) {
    for (int i = 0; i < count; ++i) {
      const DType held = arrays[i]->dtype, wanted = i == 0 ? run.result : i == 1 && run.selects ? held : run.dtype;
      items_[i] = item_size(held);
      if (held == wanted) continue;
      conversions_[i] = (i == 0 ? conversion_run(wanted, held) : conversion_run(held, wanted))->function;
      direct_ = nullptr;
    }
    const DType dtype = arrays[0]->dtype;
    if (is_half(dtype) && dtype != run.result &&
        std::ranges::all_of(arrays, [&](const RawArray* x) { return x->dtype == dtype; }))
      direct_ = run.on_halves[dtype == DType::float16 ? 0 : 1];
  }

  Effort effort() const { return run_.effort; }

  void operator()(const std::array<char*, max_arrays>& data, unsigned repeated, int64_t count) const {
    if (direct_ != nullptr) return direct_(data[0], data[1], data[2], data[3], repeated, count);
    // Short blocks keep reading, arithmetic and writing overlapped in the processor.
    constexpr int64_t block = 256;
    alignas(cache_line) char buffers[max_arrays][block * sizeof(double)];
    for (int64_t first = 0; first < count; first += block) {
      const int64_t size = std::min(block, count - first);
      std::array<char*, max_arrays> at{};
      for (int i = 0; i < max_arrays && items_[i] > 0; ++i) {
        const bool single = i > 0 && (repeated >> (i - 1) & 1) != 0;
        char* const held = single ? data[i] : data[i] + first * items_[i];
        // Memory would idle during the arithmetic.
        for (int64_t byte = 0; !single && first + 3 * block <= count && byte < block * items_[i]; byte += cache_line)
          __builtin_prefetch(held + 2 * block * items_[i] + byte);
        at[i] = conversions_[i] != nullptr ? buffers[i] : held;
        if (i > 0 && at[i] != held && (!single || first == 0))
          conversions_[i](at[i], held, nullptr, nullptr, 0, single ? 1 : size);
      }
      run_.function(at[0], at[1], at[2], at[3], repeated, size);
      if (conversions_[0] != nullptr) conversions_[0](data[0] + first * items_[0], at[0], nullptr, nullptr, 0, size);
    }
  }

 private:
  const SimdRun& run_;
  /// The function that takes the operands as they are, if there is one.
  RunFunction direct_;
  std::array<RunFunction, max_arrays> conversions_{};
  std::array<int64_t, max_arrays> items_{};
};

/// Where one run reads and writes.
struct RunArguments {
  void pass_to(const ConvertingRun& run, int64_t count) const { run(data, repeated, count); }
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
  TiledOp(const ConvertingRun& run, const std::array<const RawArray*, max_arrays>& arrays, int count)
      : run_(run),
        arrays_(arrays),
        count_(count),
        loop_(arrays[0]->shape, arrays),
        columns_(loop_, 0),
        rows_(loop_, 1) {
    const int transposed = transposed_axis();
    if (transposed > 0) {
      // Long enough both ways for the prefetcher, and small enough for the second-level cache.
      const int64_t side = std::max({item(0), item(1), item(2), item(3)}) > 8 ? 64 : 128;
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
    copies_directly_ = run.effort() == Effort::copy && !crosses_memory;
  }

  void run() const {
    const auto tiles = tiles_of(loop_, rows_, columns_);
    const auto cover = [&](int64_t begin, int64_t end) {
      std::array<GatheredTile, max_arrays> gathered;
      tiles.for_each(begin, end, [&](const auto& at) { run_tile(at, gathered); });
    };
    if (loop_.size() < 2 * grain_of(run_.effort())) return cover(0, tiles.size());
    parallel_for(tiles.size(), grain_of(run_.effort()) / (loop_.size() / tiles.size()), cover);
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

  const ConvertingRun& run_;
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
  const bool as_held =
      output.dtype == run.result && ((raw(call.inputs[I]).dtype == run.dtype || (I == 0 && run.selects)) && ...);
  if (output.size < grain_of(Effort::heavy) && as_held &&
      is_one_run(output, std::array{&raw(call.inputs[I])...}, arguments)) {
    const auto& [data, repeated] = arguments;
    return run.function(data[0], data[1], data[2], data[3], repeated, output.size);
  }
  run_any_call<I...>(run, call);
}

[[gnu::noinline]] void run_with_attributes(const SimdRun& run, const Call& call) {
  AttributeValues values{};
  const int count = run.read_attributes(call.params, values);
  const RawArray first{{}, values.data(), 1, run.dtype}, second{{}, &values[1], 1, run.dtype};
  const std::array inputs{&raw(call.inputs[0]), &first, &second};
  run_elementwise(run, raw(call.outputs[0]), std::span(inputs).first(1 + count));
}

/// A kernel is a plain function, so each run needs one of its own. Kernel i runs what slot i names.
struct Slot {
  RunFamily family;
  std::size_t index;
};
constexpr std::size_t slot_count = 512;
std::array<Slot, slot_count> slots;

[[gnu::noinline]] void run_slot(const KernelCall& kernel_call, const Slot& slot) {
  const SimdRun& run = slot.family()[slot.index];
  const Call& call = call_of(kernel_call);
  if (call.inputs.size() == 2) return run_call<0, 1>(run, call);
  if (run.read_attributes != nullptr) return run_with_attributes(run, call);
  return call.inputs.size() == 1 ? run_call<0>(run, call) : run_call<0, 1, 2>(run, call);
}

template <std::size_t Index> void slot_kernel(const KernelCall& call) { run_slot(call, slots[Index]); }

template <std::size_t... Index> void add_runs(const OpTable& table, std::index_sequence<Index...>) {
  static constexpr Kernel kernels[] = {slot_kernel<Index>...};
  std::size_t next = 0;
  for (const RunFamily family : run_families) {
    for (std::size_t index = 0; const SimdRun& run : family()) {
      slots.at(next) = {family, index++};
      table.add_converting_kernel(run.op, run.dtype, kernels[next++]);
    }
  }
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
  const ConvertingRun converting(run, arrays, count);
  RunArguments arguments;
  if (!is_one_run(output, inputs, arguments)) return TiledOp(converting, arrays, count).run();

  std::array<int64_t, max_arrays> steps{};
  for (int i = 0; i < count; ++i) steps[i] = arrays[i]->size == output.size ? item_size(arrays[i]->dtype) : 0;
  // Threads get whole cache lines, whatever the size of an element.
  parallel_for((output.size - 1) / cache_line + 1, grain_of(run.effort) / cache_line, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * cache_line;
    arguments.after(first, steps).pass_to(converting, std::min(end * cache_line, output.size) - first);
  });
}

void run_on_copies(RunFunction run, void* out, const void* const* inputs,
                   const std::array<std::uint8_t, max_arrays>& items, unsigned repeated, int64_t count) {
  constexpr int64_t block_bytes = 2048;
  alignas(cache_line) char copies[max_run_inputs][block_bytes];
  const int64_t block = std::min(count, block_bytes / std::ranges::max(items));
  const char* at[max_run_inputs] = {};
  int64_t steps[max_run_inputs] = {};
  for (int i = 0; i < max_run_inputs && items[i + 1] > 0; ++i) {
    if ((repeated >> i & 1) != 0) {
      const DType word = std::array{DType::uint8, DType::uint16, DType::uint32, DType::uint64,
                                    DType::complex128}[std::countr_zero(items[i + 1])];
      conversion_run(word, word)->function(copies[i], inputs[i], nullptr, nullptr, 1, block);
      at[i] = copies[i];
    } else {
      at[i] = static_cast<const char*>(inputs[i]);
      steps[i] = items[i + 1];
    }
  }
  for (int64_t first = 0; first < count; first += block) {
    run(static_cast<char*>(out) + first * items[0], at[0] + first * steps[0], at[1] + first * steps[1],
        at[2] + first * steps[2], 0, std::min(block, count - first));
  }
}

const SimdRun* find_run(std::string_view op, DType dtype, DType result) {
  if (op == "copy" || op == "astype" || op == "stop_gradient" || op == "positive") return conversion_run(dtype, result);
  for (const RunFamily family : run_families) {
    for (const SimdRun& run : family()) {
      if (run.dtype == dtype && run.result == result && run.op == op) return &run;
    }
  }
  return nullptr;
}

void add_elementwise(const OpTable& table) {
  add_runs(table, std::make_index_sequence<slot_count>());
  for (int index = 0; index < dtype_count; ++index) {
    const auto dtype = static_cast<DType>(index);
    for (const auto op : {"copy", "astype", "stop_gradient"})
      table.add_kernel(op, Backend::cpu, dtype, copy_or_convert);
    if (dtype != DType::boolean) table.add_kernel("positive", Backend::cpu, dtype, copy_or_convert);
  }
}

}  // namespace ndtape::detail::cpu
