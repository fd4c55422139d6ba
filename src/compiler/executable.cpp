#include "compiler/executable.hpp"

#include <algorithm>
#include <map>

#include "ndtape/dispatch/substitution.hpp"
#include "runtime/running.hpp"

namespace ndtape::detail::compiling {
namespace {

using std::int64_t;
using Kind = Buffer::Kind;

bool overlap(const Storage& a, const Storage& b) {
  const auto first = reinterpret_cast<std::uintptr_t>(a.data), second = reinterpret_cast<std::uintptr_t>(b.data);
  return first < second + b.bytes && second < first + a.bytes;
}

/// Hands out ranges of a block that grows as needed.
class Ranges {
 public:
  int64_t take(int64_t bytes) {
    auto best = free_.end();
    for (auto range = free_.begin(); range != free_.end(); ++range) {
      if (range->second >= bytes && (best == free_.end() || range->second < best->second)) best = range;
    }
    if (best == free_.end()) {
      const bool ends_free = !free_.empty() && free_.rbegin()->first + free_.rbegin()->second == size;
      best = ends_free ? std::prev(free_.end()) : free_.emplace(size, 0).first;
      size = best->first + (best->second = bytes);
    }
    const auto [offset, length] = *best;
    free_.erase(best);
    if (length > bytes) free_.emplace(offset + bytes, length - bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (const auto after = free_.find(offset + bytes); after != free_.end()) {
      bytes += after->second;
      free_.erase(after);
    }
    const auto range = free_.emplace(offset, bytes).first;
    if (range != free_.begin() && std::prev(range)->first + std::prev(range)->second == offset) {
      std::prev(range)->second += bytes;
      free_.erase(range);
    }
  }

  int64_t size = 0;

 private:
  std::map<int64_t, int64_t> free_;
};

}  // namespace

Executable::Executable(Program program) : program_(std::move(program)) {
  simplify(program_);
  std::vector<Life> lives(program_.buffers.size());
  for (int i = 0; i < std::ssize(program_.steps); ++i) {
    for (const auto* places : {&program_.steps[i].inputs, &program_.steps[i].outputs}) {
      for (const Place& place : *places)
        lives[place.buffer] = {lives[place.buffer].first < 0 ? i : lives[place.buffer].first, i};
    }
  }
  for (const Place& result : program_.results) {
    if (result.buffer < 0 || std::exchange(lives[result.buffer].is_result, true)) continue;
    if (!program_.buffers[result.buffer].is_external()) returned_.push_back(result.buffer);
  }
  const std::vector<int> task_of_step = form_tasks(lives);
  lay_out(lives, task_of_step);

  std::map<const void*, const Storage*> by_address;
  for (int i = 0; i < std::ssize(program_.buffers); ++i) {
    const Buffer& buffer = program_.buffers[i];
    if (buffer.is_external()) externals_.push_back(i);
    if (buffer.kind == Kind::captured && buffer.bytes > 0)
      captures_overlap_ |= !by_address.emplace(storage(buffer.array).data, &storage(buffer.array)).second;
  }
  const auto next_overlaps = [](const auto& a, const auto& b) { return overlap(*a.second, *b.second); };
  captures_overlap_ |= std::ranges::adjacent_find(by_address, next_overlaps) != by_address.end();
}

std::vector<int> Executable::form_tasks(std::vector<Life>& lives) {
  const std::vector<Step>& steps = program_.steps;
  std::vector<int> task_of_step;
  for (std::size_t handles = 0; task_of_step.size() < steps.size();) {
    const auto first = static_cast<int>(task_of_step.size());
    Chain chain;
    for (int next = first; next < std::ssize(steps) && chain.add(steps[next], program_);) ++next;
    const int count = chain.pays() ? std::max(chain.size(), 1) : 1;
    task_of_step.insert(task_of_step.end(), count, static_cast<int>(tasks_.size()));
    if (chain.size() == 0 || !chain.pays()) {
      tasks_.emplace_back(Single{&steps[first], handles});
      handles += steps[first].inputs.size() + steps[first].outputs.size();
      continue;
    }
    const auto is_private = [&](int buffer) { return !lives[buffer].is_result && lives[buffer].last < first + count; };
    for (const int buffer : chain.finish(is_private)) lives[buffer].is_cached = true;
    tasks_.emplace_back(std::move(chain));
  }
  return task_of_step;
}

void Executable::lay_out(const std::vector<Life>& lives, const std::vector<int>& task_of_step) {
  // Within a task, buffers are taken before any is given back.
  std::vector<std::tuple<int, bool, int>> events;
  for (int i = 0; i < std::ssize(lives); ++i) {
    if (program_.buffers[i].kind != Kind::temporary || lives[i].first < 0 || lives[i].is_result || lives[i].is_cached)
      continue;
    events.emplace_back(task_of_step[lives[i].first], false, i);
    events.emplace_back(task_of_step[lives[i].last], true, i);
  }
  std::ranges::sort(events);
  Ranges ranges;
  std::vector<int64_t> offsets(lives.size());
  for (const auto& [task, ends, buffer] : events) {
    const int64_t bytes = program_.buffers[buffer].bytes / 64 * 64 + 64;
    if (ends) {
      ranges.give_back(offsets[buffer], bytes);
    } else {
      offsets_.emplace_back(buffer, offsets[buffer] = ranges.take(bytes));
    }
  }
  block_bytes_ = ranges.size;
}

bool Executable::guards_hold() const noexcept {
  return std::ranges::all_of(program_.guards, [](const Guard& guard) { return *guard.setting == guard.value; });
}

bool Executable::is_safe_for(std::span<const NDArray> arguments) const noexcept {
  const auto memory = [&](int buffer) -> const Storage& {
    const Buffer& b = program_.buffers[buffer];
    return storage(b.argument >= 0 ? arguments[b.argument] : b.array);
  };
  // Steps read booleans as 0 and 1, and only the door sees to that.
  const auto captures_foreign_booleans = [&](int buffer) {
    const NDArray& x = program_.buffers[buffer].array;
    return x.defined() && x.dtype() == DType::boolean && has_foreign_booleans(whole_storage(x));
  };
  if (std::ranges::any_of(arguments, has_foreign_booleans) ||
      std::ranges::any_of(externals_, captures_foreign_booleans))
    return false;
  // The arguments come first.
  for (auto a = externals_.begin(); a != externals_.end() && program_.buffers[*a].argument >= 0; ++a) {
    if (std::any_of(a + 1, externals_.end(), [&](int b) { return overlap(memory(*a), memory(b)); })) return false;
  }
  return !captures_overlap_;
}

std::unique_ptr<Executable::Frame> Executable::take_frame() const {
  std::unique_ptr<Frame> frame;
  if (const std::lock_guard lock(mutex_); !idle_frames_.empty()) {
    frame = std::move(idle_frames_.back());
    idle_frames_.pop_back();
    return frame;
  }
  frame = std::make_unique<Frame>();
  NDArray handle;
  Internals::storage(handle) = StorageRef(allocate_storage(0));
  for (const Task& task : tasks_) {
    const Single* single = std::get_if<Single>(&task);
    for (int side = 0; single != nullptr && side < 2; ++side) {
      for (const Place& place : side == 0 ? single->step->inputs : single->step->outputs)
        Internals::raw(frame->handles.emplace_back(handle)) = place.view;
    }
  }
  for (const NDArray& x : frame->handles) frame->pointers.push_back(&x);
  for (const Buffer& buffer : program_.buffers) frame->buffers.push_back(static_cast<char*>(raw(buffer.array).base));
  return frame;
}

void Executable::run_step(const Single& single, Frame& frame) const {
  const Step& step = *single.step;
  NDArray* handle = frame.handles.data() + single.first_handle;
  for (const Place& place : step.inputs) Internals::raw(*handle++).base = frame.buffers[place.buffer];
  const std::span outputs(handle, step.outputs.size());
  for (const Place& place : step.outputs) Internals::raw(*handle++).base = frame.buffers[place.buffer];
  const Inputs inputs(frame.pointers.data() + single.first_handle, static_cast<int>(step.inputs.size()));
  const Call call{*step.op, inputs, outputs, step.params.get(), step.in_place};
  current_backend = step.backend;
  as_op(*step.op, [&] { step.op->kernel(step.backend, step.dtype)(KernelCall(call)); });
}

PoolVector<NDArray> Executable::run(std::span<const NDArray> arguments) const {
  std::unique_ptr<Frame> frame = take_frame();
  for (const int i : externals_) {
    const Buffer& buffer = program_.buffers[i];
    const NDArray& x = buffer.argument >= 0 ? arguments[buffer.argument] : buffer.array;
    if (storage(x).kind != Storage::Kind::plain) require_data("compile", x, "an array that the function captures");
    if (buffer.written_in_place) announce_write(x, false);
    if (buffer.argument >= 0) frame->buffers[i] = raw(x).bytes();
  }
  const StorageRef block(allocate_storage(static_cast<std::size_t>(block_bytes_)));
  for (const auto& [buffer, offset] : offsets_) frame->buffers[buffer] = static_cast<char*>(block->data) + offset;

  PoolVector<NDArray> results(program_.results.size());
  const auto give = [&](int buffer, const NDArray& holder, int64_t offset) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (program_.results[i].buffer != buffer) continue;
      RawArray& view = Internals::raw(results[i] = holder);
      void* const base = view.base;
      view = program_.results[i].view;
      view.base = base;
      view.offset += offset;
    }
  };
  for (const int i : returned_) {
    const Buffer& buffer = program_.buffers[i];
    const NDArray memory = buffer.kind == Kind::constant
                               ? from_elements(raw(buffer.array).base, {buffer.bytes}, DType::uint8)
                               : allocate({buffer.bytes}, DType::uint8);
    if (buffer.kind == Kind::temporary) frame->buffers[i] = raw(memory).bytes();
    give(i, memory, 0);
  }
  for (const Place& result : program_.results) {
    if (result.buffer < 0 || !program_.buffers[result.buffer].is_external()) continue;
    const Buffer& buffer = program_.buffers[result.buffer];
    buffer.argument >= 0 ? give(result.buffer, arguments[buffer.argument], raw(arguments[buffer.argument]).offset)
                         : give(result.buffer, buffer.array, 0);
  }

  const BackendScope backend(current_backend);
  for (const Task& task : tasks_) {
    const Single* single = std::get_if<Single>(&task);
    single != nullptr ? run_step(*single, *frame) : std::get<Chain>(task).run(frame->buffers.data());
  }
  const std::lock_guard lock(mutex_);
  idle_frames_.push_back(std::move(frame));
  return results;
}

}  // namespace ndtape::detail::compiling
