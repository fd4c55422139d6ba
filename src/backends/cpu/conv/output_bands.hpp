#pragma once

// How the direct method cuts a convolution up, for the result and for the weight's gradient.

#include "backends/cpu/conv/channel_lanes.hpp"

namespace ndtape::detail::cpu {

/// Examples, rows and columns: how many, or where some start.
struct Box {
  std::int64_t size() const { return examples * rows * columns; }

  std::int64_t examples, rows, columns;
};

Images starting_at(Images x, const Box& start, std::int64_t channel);
/// A matrix with a row for each pixel of a box, or with a column for each.
Images pixel_rows(float* data, const Box& box, std::int64_t row_stride);
Images pixel_columns(float* data, const Box& box);
/// Whether a box of `x` is a matrix with a row for each pixel.
bool has_pixel_rows(const Images& x, const Box& box);
void copy_images(const Box& box, std::int64_t channels, const Images& to, const Images& from);

class OutputBands {
 public:
  /// A band of adjacent outputs, and a share of one group's output channels.
  struct Job {
    Box start, size;
    std::int64_t group, output, outputs;
  };

  explicit OutputBands(const PlaneConvolution& given);

  /// The same convolution, with a stride that only skips cells moved into the input's strides.
  const PlaneConvolution& convolution() const { return c_; }
  /// The tasks form teams, each of which has some bands and shares their output channels.
  int teams() const { return teams_; }
  /// Calls `f(job, team, is_first)` on threads. A job is first if its team has had no band before.
  void for_each_job(FunctionRef<void(const Job&, int, bool)> f) const;
  /// The cells that a job sees, padded, with their channels last. `kept` holds them if they are a copy.
  Images cells_of(const Job& job, NDArray& kept) const;

 private:
  PlaneConvolution c_;
  int teams_ = 1, members_ = 1;
  Box parts_ = {};
};

}  // namespace ndtape::detail::cpu
