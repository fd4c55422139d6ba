#include "backends/cpu/loops/panel.hpp"

#include <cstdlib>
#include <limits>

#include "backends/cpu/loops/simd_runs.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/reduction_loops.hpp"
#include "ndtape/core/pool.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// A tile of this many elements stays in the first-level cache from one pass to the next.
constexpr int64_t tile_size = 4096;
/// Going across reads this many rows at once at least, to pay for combining tiles, and at most, to stay accurate.
constexpr int64_t fewest_rows = 16, most_rows = 256;
/// Shorter groups do not pay for combining a vector's lanes.
constexpr int64_t long_group = 32;

template <class T> struct Scratch {
  static constexpr int64_t largest_tile = fewest_rows * max_panel_groups;
  static_assert(largest_tile >= tile_size);

  T input[largest_tile];
  T output[largest_tile];
  /// A tile of another dtype, on its way to `input`.
  std::uint64_t gathered[largest_tile];
  /// Results that wait for another over as many tiles: one for each bit of the number of tiles done so far. Past
  /// 2^30 tiles some merge early.
  T partial[32 * max_panel_groups];
};
static_assert(sizeof(Scratch<double>) <= scratch_bytes);

template <class T> Scratch<T>& scratch() { return *static_cast<Scratch<T>*>(thread_scratch()); }

/// The nearest axis in memory that has `enough` elements, or else the longest.
int tile_axis(const StridedLoop<2>& loop, int64_t enough) {
  int longest = 0;
  for (int axis = 0; axis < loop.rank(); ++axis) {
    if (loop.axis(axis).size >= enough) return axis;
    if (loop.axis(axis).size > loop.axis(longest).size) longest = axis;
  }
  return longest;
}

/// The reduced axes in memory order, with the position in C order in place of the output's offset.
StridedLoop<2> by_memory_with_positions(const StridedLoop<2>& in_order) {
  StridedLoop<2> loop;
  for (int axis = 0; axis < in_order.rank(); ++axis) {
    loop.add_axis(in_order.axis(axis).size, {in_order.axis(axis).strides[0], loop.size()});
  }
  loop.simplify(Visit::by_memory);
  return loop;
}

}  // namespace

/// A tile takes its groups from one kept axis and their elements from one reduced axis.
struct ReductionPlan {
  ReductionPlan(const StridedLoop<2>& kept, const StridedLoop<2>& reduced, DType held, DType wanted, int64_t block,
                Reading reading)
      : count(reduced.size()),
        held_item(item_size(held)),
        conversion(held == wanted ? nullptr : conversion_run(held, wanted)->function),
        elements(reduced, tile_axis(reduced, long_group / 2)),
        groups(kept, tile_axis(kept, elements.size < long_group ? long_group / 2 : 1)),
        across(choose_steps(held_item, block, reading)),
        tiles(tiles_of(reduced, elements)) {}

  /// Returns whether lanes hold different groups.
  bool choose_steps(int64_t item, int64_t block, Reading reading) {
    const bool groups_are_nearer = groups.size > 1 && std::abs(groups.strides[0]) < std::abs(elements.strides[0]);
    const bool fills_lanes = groups.size >= 8 || (groups.size > 1 && groups.strides[0] == item);
    if (fills_lanes && elements.size < long_group) {
      groups.limit_step(std::min(max_panel_groups, tile_size / elements.size));
      return true;
    }
    if (fills_lanes && groups_are_nearer) {
      groups.limit_step(max_panel_groups);
      elements.limit_step(std::clamp(tile_size / groups.step, fewest_rows, most_rows));
      return true;
    }
    // A tile that is read once, where it lies, need not fit any cache or buffer.
    const int64_t size = (reading == Reading::once || reading == Reading::as_booleans) && elements.strides[0] == item &&
                                 conversion == nullptr
                             ? 8 * tile_size
                             : tile_size;
    elements.limit_step(std::min(block, groups_are_nearer ? tile_size / groups.size : size));
    if (groups.size > 1) groups.limit_step(std::min(max_panel_groups, size / elements.step));
    return false;
  }

  /// A tile of the input (0) or the output (1), with the columns that go in the lanes.
  Tile tile_at(char* data, int array) const {
    return across ? Tile{data, elements.strides[array], groups.strides[array]}
                  : Tile{data, groups.strides[array], elements.strides[array]};
  }

  int64_t count, held_item;
  /// Null for an input of the dtype that the passes take.
  RunFunction conversion;
  Cut<2> elements, groups;
  bool across;
  /// The tiles of one panel.
  StridedLoop<3> tiles;
  /// How many tasks share them.
  int tasks = 1;
};

template <class T>
Panel<T>::Panel(const ReductionPlan& plan, char* input, char* output, int64_t groups)
    : plan_(plan),
      input_(input),
      output_(output),
      groups_(groups),
      count_(plan.count),
      group_strides_(plan.groups.strides) {}

/// Calls `f(task, begin, end, gathered)` for each task's tiles.
template <class T> template <class F> void Panel<T>::share_tiles(const F& f) {
  const int64_t count = plan_.tiles.size();
  if (plan_.tasks == 1) return f(0, 0, count, gathered_);
  run_tasks(plan_.tasks, [&](int task) {
    GatheredTile gathered;
    f(task, part_begin(count, plan_.tasks, task), part_begin(count, plan_.tasks, task + 1), gathered);
  });
}

template <class T> GroupTile<T> Panel<T>::read(const StridedLoop<3>::Bytes& at, GatheredTile& gathered) const {
  constexpr int64_t item = sizeof(T);
  if (replacement_.data != nullptr) return replacement_;
  const int64_t count = plan_.elements.count_from(at[2]);
  const auto [rows, columns] = plan_.across ? std::pair(count, groups_) : std::pair(groups_, count);
  const int64_t held = plan_.held_item;
  T* const input = scratch<T>().input;
  Tile tile = plan_.tile_at(input_ + at[0], 0);
  if (tile.column_stride != held && columns > 1) {
    void* const room = plan_.conversion != nullptr ? static_cast<void*>(scratch<T>().gathered) : input;
    const Tile buffer{static_cast<char*>(room), columns * held, held};
    gathered.gather(buffer, tile, rows, columns, held);
    tile = buffer;
  }
  if (plan_.conversion == nullptr)
    return {reinterpret_cast<const T*>(tile.data), tile.row_stride / item, groups_, count};
  const int64_t runs = tile.row_stride == columns * held ? 1 : rows;
  for (int64_t row = 0; row < runs; ++row)
    plan_.conversion(input + row * columns, tile.data + row * tile.row_stride, nullptr, nullptr, 0,
                     rows / runs * columns);
  return {input, columns, groups_, count};
}

template <class T> void Panel<T>::first_elements(PerGroup<T>& elements) const {
  for (int64_t group = 0; group < groups_; ++group) {
    char* const first = input_ + group * group_strides_[0];
    if (plan_.conversion == nullptr) {
      elements[group] = element_at<T>(first, 0);
    } else {
      plan_.conversion(&elements[group], first, nullptr, nullptr, 0, 1);
    }
  }
}

template <class T> void Panel<T>::fold(const Pass<T>& pass, const GroupValues<T>& values, PerGroup<T>& results) {
  const auto fold_tile = plan_.across ? pass.across : pass.along;
  if (plan_.tiles.size() == 1) return fold_tile(read({}, gathered_), values, results.data());

  // Whole cache lines, so that partial results neither straddle them nor share them between threads.
  const int64_t stride = (groups_ + 15) / 16 * 16;
  PoolVector<T> of_tasks(plan_.tasks > 1 ? plan_.tasks * stride : 0);
  share_tiles([&](int task, int64_t begin, int64_t end, GatheredTile& gathered) {
    T* const stack = scratch<T>().partial;
    int64_t depth = 0, done = 0;
    plan_.tiles.for_each(begin, end, [&](const auto& at) {
      fold_tile(read(at, gathered), values, stack + depth++ * stride);
      // Results merge as the digits of a binary counter carry.
      constexpr int64_t most_levels = 30;
      for (int64_t carry = ++done; depth > 1 && (carry % 2 == 0 || depth > most_levels); carry /= 2) {
        T* const pair = stack + (--depth - 1) * stride;
        pass.merge({pair, stride, groups_, 2}, {}, pair);
      }
    });
    pass.merge({stack, stride, groups_, depth}, {}, of_tasks.empty() ? results.data() : &of_tasks[task * stride]);
  });
  if (!of_tasks.empty()) pass.merge({of_tasks.data(), stride, groups_, plan_.tasks}, {}, results.data());
}

template <class T> void Panel<T>::find(const PerGroup<T>& targets, PerGroup<int64_t>& positions) {
  const Pass<T>& pass = passes<T>().first_match;
  const int64_t groups = groups_, count = count_, step = plan_.elements.strides[1];
  PoolVector<PerGroup<int64_t>> of_later_tasks(plan_.tasks - 1);
  share_tiles([&](int task, int64_t begin, int64_t end, GatheredTile& gathered) {
    int64_t* const earliest = task == 0 ? positions.data() : of_later_tasks[task - 1].data();
    std::fill_n(earliest, groups, count);
    PerGroup<T> indices;
    plan_.tiles.for_each(begin, end, [&](const auto& at) {
      const int64_t start = at[1];
      if (std::all_of(earliest, earliest + groups, [&](int64_t found) { return found < start; })) return;
      (plan_.across ? pass.across : pass.along)(read(at, gathered), {targets.data()}, indices.data());
      for (int64_t group = 0; group < groups; ++group) {
        if (indices[group] > tile_size) continue;
        earliest[group] = std::min(earliest[group], start + static_cast<int64_t>(indices[group]) * step);
      }
    });
  });
  for (const PerGroup<int64_t>& later : of_later_tasks) {
    for (int64_t group = 0; group < groups; ++group) positions[group] = std::min(positions[group], later[group]);
  }
}

template <class T> void Panel<T>::map(const MapPass<T>& pass, const GroupValues<T>& values) {
  constexpr int64_t item = sizeof(T);
  const auto map_tile = plan_.across ? pass.across : pass.along;
  share_tiles([&](int, int64_t begin, int64_t end, GatheredTile& gathered) {
    plan_.tiles.for_each(begin, end, [&](const auto& at) {
      const GroupTile<T> in = read(at, gathered);
      const Tile out = plan_.tile_at(output_ + at[1], 1);
      if (out.column_stride == item) return map_tile(in, values, reinterpret_cast<T*>(out.data), out.row_stride / item);
      const auto [rows, columns] = plan_.across ? std::pair(in.count, groups_) : std::pair(groups_, in.count);
      T* const buffer = scratch<T>().output;
      map_tile(in, values, buffer, columns);
      copy_tile(out, {reinterpret_cast<char*>(buffer), columns * item, item}, rows, columns, item);
    });
  });
}

template <class T> bool Panel<T>::try_replace(const MapPass<T>& pass, const GroupValues<T>& values) {
  if (plan_.tiles.size() != 1) return false;
  constexpr int64_t item = sizeof(T);
  // Writing to the output now lets the arithmetic hide the wait for its memory.
  const Tile out = plan_.tile_at(output_, 1);
  T* const terms = out.column_stride == item ? reinterpret_cast<T*>(out.data) : scratch<T>().output;
  const int64_t stride = out.column_stride == item ? out.row_stride / item : plan_.across ? groups_ : count_;
  (plan_.across ? pass.across : pass.along)(read({}, gathered_), values, terms, stride);
  replacement_ = {terms, stride, groups_, count_};
  return true;
}

template <class T>
void for_each_panel(const RawArray& input, const RawArray& output, const Axes& axes, Reading reading,
                    FunctionRef<void(Panel<T>&)> reduce) {
  // Counting positions keeps axes from merging, so only a reduction that gives positions does it.
  const bool positions = reading == Reading::for_positions;
  const ReductionLoops loops(input, output, axes, positions ? Visit::in_order : Visit::by_memory);
  const auto plan_for = [&](const StridedLoop<2>& reduced) {
    int64_t block = std::numeric_limits<int64_t>::max();
    if constexpr (std::is_floating_point_v<T>) block = passes<T>().block;
    return ReductionPlan(loops.kept, reduced, input.dtype,
                         reading == Reading::as_booleans ? DType::boolean : dtype_of<T>, block, reading);
  };
  ReductionPlan plan = positions ? plan_for(by_memory_with_positions(loops.reduced)) : plan_for(loops.reduced);
  const StridedLoop<3> panels = tiles_of(loops.kept, plan.groups);
  const auto cover = [&](int64_t begin, int64_t end) {
    panels.for_each(begin, end, [&](const auto& at) {
      Panel<T> panel(plan, input.bytes() + at[0], output.bytes() + at[1], plan.groups.count_from(at[2]));
      reduce(panel);
    });
  };
  const int64_t grain = grain_of(reading == Reading::through_exp ? Effort::heavy : Effort::light);
  const int64_t tasks = task_count(input.size, grain);
  if (tasks == 1) return cover(0, panels.size());
  // Threads share each panel's tiles where there are too few panels to share those evenly.
  const int64_t panel_size = input.size / panels.size();
  const int64_t tasks_within = std::min<int64_t>(task_count(panel_size, grain), plan.tiles.size());
  if (panels.size() >= 4 * tasks || tasks_within < std::min(tasks, panels.size())) {
    return parallel_for(panels.size(), grain / panel_size, cover);
  }
  plan.tasks = static_cast<int>(tasks_within);
  cover(0, panels.size());
}

template class Panel<float>;
template class Panel<double>;
template void Panel<std::uint8_t>::fold(const Pass<std::uint8_t>&, const GroupValues<std::uint8_t>&,
                                        PerGroup<std::uint8_t>&);
template void Panel<std::int32_t>::fold(const Pass<std::int32_t>&, const GroupValues<std::int32_t>&,
                                        PerGroup<std::int32_t>&);
template void Panel<int64_t>::fold(const Pass<int64_t>&, const GroupValues<int64_t>&, PerGroup<int64_t>&);
template void for_each_panel(const RawArray&, const RawArray&, const Axes&, Reading,
                             FunctionRef<void(Panel<std::uint8_t>&)>);
template void for_each_panel(const RawArray&, const RawArray&, const Axes&, Reading,
                             FunctionRef<void(Panel<std::int32_t>&)>);
template void for_each_panel(const RawArray&, const RawArray&, const Axes&, Reading,
                             FunctionRef<void(Panel<int64_t>&)>);
template void for_each_panel(const RawArray&, const RawArray&, const Axes&, Reading, FunctionRef<void(Panel<float>&)>);
template void for_each_panel(const RawArray&, const RawArray&, const Axes&, Reading, FunctionRef<void(Panel<double>&)>);

}  // namespace ndtape::detail::cpu
