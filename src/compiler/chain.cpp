#include "compiler/chain.hpp"

#include <algorithm>
#include <span>

#include "backends/cpu/scratch.hpp"
#include "runtime/parallel.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;

/// Long enough to pay for a call of each link, and short enough for all of a chain's blocks to stay in cache.
constexpr int64_t block_bytes = 2048;
constexpr int64_t shortest_row = 32, longest_lone_link = 256;
constexpr int64_t line_bytes = 64, blocks_ahead = 2;

/// The stride of the last axis that has more than one element.
int64_t inner_stride(const Shape& shape, const Strides& strides, int64_t item) {
  int axis = shape.rank() - 1;
  while (axis >= 0 && shape[axis] == 1) --axis;
  return axis < 0 ? item : strides[axis];
}

/// The first axis from which on the elements are adjacent, or are all the same one.
int first_row_axis(const Shape& shape, const Strides& strides, int64_t item) {
  int64_t expected = inner_stride(shape, strides, item) == 0 ? 0 : item;
  int axis = shape.rank();
  for (; axis > 0 && (shape[axis - 1] == 1 || strides[axis - 1] == expected); --axis) expected *= shape[axis - 1];
  return axis;
}

/// A small constant that is broadcast, such as a scale for each of three channels, would cut the rows short.
void tile_if_short(Place& input, const Shape& shape, Trace& trace) {
  constexpr int64_t largest_tile = 4096;
  const Buffer& buffer = trace.buffers[input.buffer];
  if (buffer.kind != Buffer::Kind::constant || input.view.size == 1 || input.view.shape == shape ||
      shape[-1] >= shortest_row)
    return;
  RawArray tile = input.view;
  tile.shape = joined(Shape::filled(shape.rank() - tile.shape.rank(), 1), tile.shape);
  tile.strides = joined(Shape::filled(shape.rank() - tile.strides.rank(), 0), tile.strides);
  for (int64_t axis = shape.rank() - 1, row = 1; axis >= 0 && row < shortest_row; row *= shape.data()[axis--]) {
    if (std::exchange(tile.shape.data()[axis], shape.data()[axis]) == 1) tile.strides.data()[axis] = 0;
  }
  describe_view(tile);
  if (tile.size == input.view.size || tile.size > largest_tile) return;
  tile.base = raw(buffer.array).base;
  const NDArray copy = unseen_copy(tile);
  input = {trace.add_constant(copy), raw(copy)};
}

}  // namespace

/// Gives -1 where the chain already has the buffer in another layout, and one of the two is written.
int Chain::stream_of(const Place& place, bool writes) {
  const RawArray& x = place.view;
  Stream stream{place.buffer, x.offset * item_size(x.dtype), item_size(x.dtype), Strides::filled(shape_.rank(), 0)};
  for (int axis = -x.shape.rank(); axis < 0; ++axis)
    stream.strides[axis] = x.shape[axis] == 1 ? 0 : x.strides[axis] * stream.item;
  row_axis_ = std::max(row_axis_, first_row_axis(shape_, stream.strides, stream.item));
  stream.repeated = inner_stride(shape_, stream.strides, stream.item) == 0;

  int found = -1;
  for (int i = 0; i < std::ssize(streams_); ++i) {
    const Stream& other = streams_[i];
    if (other.buffer != stream.buffer) continue;
    if (other.offset == stream.offset && other.item == stream.item && other.strides == stream.strides) {
      found = i;
    } else if (writes || other.written) {
      return -1;
    }
  }
  if (found < 0) {
    found = static_cast<int>(streams_.size());
    streams_.push_back(stream);
  }
  streams_[found].written |= writes;
  return found;
}

bool Chain::add(const Step& step, Trace& trace) {
  if (step.kind != Step::Kind::kernel || !step.op->elementwise || step.backend != Backend::cpu || size() == most_links)
    return false;
  const RawArray& y = step.outputs[0].view;
  const cpu::SimdRun* run = cpu::find_run(step.op->name, step.dtype, y.dtype);
  if (run == nullptr || has_replaced_kernel(*step.op) || (size() > 0 && y.shape != shape_)) return false;

  std::vector<Place> inputs = step.inputs;
  cpu::AttributeValues attributes{};
  const int count = run->read_attributes != nullptr ? run->read_attributes(step.params.get(), attributes) : 0;
  for (int i = 0; i < count; ++i) {
    const NDArray number = unseen_copy(RawArray{{}, &attributes[i], 1, step.dtype});
    inputs.push_back({trace.add_constant(number), raw(number)});
  }
  for (Place& input : inputs) tile_if_short(input, y.shape, trace);
  Chain longer = *this;
  longer.shape_ = y.shape;
  Link link{run->function, {}, 0, run};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    link.streams[i + 1] = longer.stream_of(inputs[i], false);
    if (link.streams[i + 1] < 0) return false;
  }
  link.streams[0] = longer.stream_of(step.outputs[0], true);
  if (link.streams[0] < 0) return false;
  std::fill(link.streams.begin() + 1 + std::ssize(inputs), link.streams.end(), link.streams[0]);
  longer.streams_[link.streams[0]].made_here |= !step.in_place;
  longer.size_ = y.size;
  longer.columns_ = element_count(sub_shape(y.shape, longer.row_axis_, y.shape.rank()));
  if (longer.columns_ < std::min(y.size, shortest_row)) return false;
  longer.cost_ += run->effort == cpu::Effort::heavy ? 4 : 1;
  longer.links_.push_back(link);
  *this = std::move(longer);
  return true;
}

bool Chain::pays() const noexcept { return size() > 1 || (size_ == columns_ && size_ <= longest_lone_link); }

/// One link for two, where the second takes the first's output as one of its operands.
std::optional<Chain::Link> Chain::paired(const Link& first, const Link& second) const {
  const int between = first.streams[0], output = second.streams[0];
  const bool swapped = second.streams[2] == between;
  if (swapped == (second.streams[1] == between) || output == between) return std::nullopt;
  const Link pair{cpu::find_pair_run(*first.run, *second.run, swapped),
                  {output, first.streams[1], first.streams[2] == between ? output : first.streams[2],
                   second.streams[swapped ? 1 : 2]}};
  return pair.function != nullptr ? std::optional(pair) : std::nullopt;
}

/// Joins neighbours whose value between them nothing else uses, and returns the buffers of those values.
std::vector<int> Chain::pair_links(FunctionRef<bool(int)> is_private) {
  std::vector<int> unused;
  for (int i = 0; i + 1 < size(); ++i) {
    const int between = links_[i].streams[0];
    const auto uses = [&](const Link& link) { return std::ranges::count(link.streams, between) > 0; };
    const Stream& stream = streams_[between];
    if (!stream.made_here || !is_private(stream.buffer) || std::ranges::count_if(links_, uses) != 2) continue;
    if (const std::optional<Link> pair = paired(links_[i], links_[i + 1])) {
      links_[i] = *pair;
      links_.erase(links_.begin() + i + 1);
      unused.push_back(stream.buffer);
      // No link names it now, and it must not be taken for memory.
      streams_[between].slot = 0;
    }
  }
  return unused;
}

std::vector<int> Chain::finish(FunctionRef<bool(int)> is_private) {
  std::vector<int> cached = pair_links(is_private), last_use(streams_.size()), free_slots;
  for (Link& link : links_) {
    for (int i = 0; i < cpu::max_run_inputs; ++i) {
      if (streams_[link.streams[i + 1]].repeated) link.repeated |= 1U << i;
    }
  }
  for (int i = 0; i < size(); ++i) {
    for (const int stream : links_[i].streams) last_use[stream] = i;
  }
  for (int i = 0, slots = 0; i < size(); ++i) {
    if (Stream& output = streams_[links_[i].streams[0]];
        output.made_here && output.slot < 0 && is_private(output.buffer)) {
      if (free_slots.empty()) free_slots.push_back(slots++);
      output.slot = free_slots.back();
      free_slots.pop_back();
      cached.push_back(output.buffer);
    }
    for (const int stream : links_[i].streams) {
      if (streams_[stream].slot >= 0 && last_use[stream] == i) {
        last_use[stream] = -1;
        free_slots.push_back(streams_[stream].slot);
      }
    }
  }
  block_ = block_bytes / std::ranges::max(streams_, {}, &Stream::item).item;
  // A row that is little more than a block is not cut.
  if (columns_ <= 2 * block_) block_ = columns_;
  return cached;
}

void Chain::run_blocks(char* const* buffers, int64_t begin, int64_t end) const {
  constexpr int most_streams = most_links * (1 + cpu::max_run_inputs);
  static_assert(2 * block_bytes * most_links <= cpu::scratch_bytes);
  char* const scratch = static_cast<char*>(cpu::thread_scratch());
  const int64_t per_row = (columns_ + block_ - 1) / block_, count = std::ssize(streams_);
  char* at[most_streams];
  int64_t steps[most_streams];
  // Only some links touch memory, which would idle during the others. So each link asks for a share of a later block.
  const int64_t share = (block_bytes / line_bytes + size() - 1) / size() * line_bytes;
  int fetched[most_streams], fetched_count = 0;
  for (int i = 0; i < count && per_row > blocks_ahead; ++i) {
    if (streams_[i].slot < 0 && !streams_[i].repeated) fetched[fetched_count++] = i;
  }
  for (int64_t next = begin; next < end;) {
    int64_t column = next % per_row * block_;
    for (int64_t i = 0; i < count; ++i) {
      const Stream& s = streams_[i];
      const int64_t step = s.slot >= 0 || s.repeated ? 0 : s.item;
      at[i] = s.slot >= 0 ? scratch + 2 * block_bytes * s.slot : buffers[s.buffer] + s.offset + column * step;
      steps[i] = step * block_;
    }
    for (int64_t axis = row_axis_ - 1, row = next / per_row; axis >= 0; row /= shape_.data()[axis--]) {
      const int64_t index = row % shape_.data()[axis];
      for (int64_t i = 0; i < count; ++i) at[i] += streams_[i].slot >= 0 ? 0 : index * streams_[i].strides.data()[axis];
    }
    for (; column < columns_ && next < end; column += block_, ++next) {
      const int fetching = column + (blocks_ahead + 1) * block_ <= columns_ ? fetched_count : 0;
      for (int64_t asked = 0; const auto& [function, s, repeated, run] : links_) {
        for (const int i : std::span(fetched, fetching)) {
          for (int64_t byte = asked; byte < std::min(asked + share, steps[i]); byte += line_bytes)
            __builtin_prefetch(at[i] + blocks_ahead * steps[i] + byte, 0, 2);
        }
        asked += share;
        function(at[s[0]], at[s[1]], at[s[2]], at[s[3]], repeated, std::min(block_, columns_ - column));
      }
      for (int64_t i = 0; i < count && column + block_ < columns_; ++i) at[i] += steps[i];
    }
  }
}

void Chain::run(char* const* buffers) const {
  const int64_t blocks = size_ / columns_ * ((columns_ + block_ - 1) / block_);
  parallel_for(blocks, cpu::grain_of(cpu::Effort::light) / (block_ * cost_),
               [&](int64_t begin, int64_t end) { run_blocks(buffers, begin, end); });
}

}  // namespace ndtape::detail::compiling
