#pragma once

// What all reductions share. The groups are cut into panels, and a reduction says which passes to make over a panel.
// Layouts, tiles, the order of sums and threads are dealt with here.

#include <array>
#include <cstdint>

#include "backends/cpu/loops/passes.hpp"
#include "backends/cpu/loops/tiles.hpp"
#include "ndtape/core/axes.hpp"
#include "ndtape/core/function_ref.hpp"

namespace ndtape::detail::cpu {

inline constexpr std::int64_t max_panel_groups = 1024;

/// Room for one value for each group of a panel.
template <class T> struct alignas(64) PerGroup : std::array<T, max_panel_groups> {};

struct ReductionPlan;

/// What a reduction does with each element.
enum class Reading : std::uint8_t { once, as_booleans, repeatedly, for_positions, through_exp };

/// Some groups of elements that are reduced side by side, in the type T. An input of another real dtype is converted
/// tile by tile. Integer types can only `fold`.
template <class T> class Panel {
 public:
  Panel(const ReductionPlan& plan, char* input, char* output, std::int64_t groups);

  std::int64_t groups() const noexcept { return groups_; }
  /// The elements in each group.
  std::int64_t count() const noexcept { return count_; }
  void first_elements(PerGroup<T>& elements) const;

  /// Gives each group's result of a pass. Tiles are combined pairwise.
  void fold(const Pass<T>& pass, const GroupValues<T>& values, PerGroup<T>& results);
  /// Gives the position, in C order over the reduced axes, of each group's first element that is its target or NaN.
  /// There must be one, and the output must be int64.
  void find(const PerGroup<T>& targets, PerGroup<std::int64_t>& positions);
  /// Writes the terms of a pass to an output of the input's shape.
  void map(const MapPass<T>& pass, const GroupValues<T>& values);
  /// Makes later passes see the terms of this one in place of the input, if the panel is a single tile. Returns whether
  /// it is. The output, which has the input's shape, may be used to hold them.
  bool try_replace(const MapPass<T>& pass, const GroupValues<T>& values);

  /// Writes `result(group)` for each group to an output that has one element per group.
  template <class F> void write(const F& result) const {
    using Result = decltype(result(0));
    auto* out = reinterpret_cast<Result*>(output_);
    const std::int64_t stride = group_strides_[1] / static_cast<std::int64_t>(sizeof(Result)), groups = groups_;
    for (std::int64_t group = 0; group < groups; ++group) out[group * stride] = result(group);
  }

 private:
  template <class F> void share_tiles(const F& f);
  GroupTile<T> read(const StridedLoop<3>::Bytes& at, GatheredTile& gathered) const;

  const ReductionPlan& plan_;
  char* input_;
  char* output_;
  std::int64_t groups_, count_;
  StridedLoop<2>::Bytes group_strides_;
  GatheredTile gathered_;
  GroupTile<T> replacement_{};
};

/// Calls `reduce` on panels that cover an input that is not empty, on several threads if it is large.
template <class T>
void for_each_panel(const RawArray& input, const RawArray& output, const Axes& axes, Reading reading,
                    FunctionRef<void(Panel<T>&)> reduce);

}  // namespace ndtape::detail::cpu
