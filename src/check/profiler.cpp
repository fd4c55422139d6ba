#include "check/profiler.hpp"

#include <algorithm>
#include <ostream>

#include "ndtape/dispatch/op_def.hpp"

namespace ndtape {
namespace detail {
namespace {

std::int64_t bytes_of(const NDArray& x) { return x.size() * item_size(x.dtype()); }

void list(std::string& text, bool first, const NDArray& x) {
  text += fmt::format("{}{} {}", first ? "" : ", ", x.dtype(), x.shape());
}

double seconds_of(Profile::Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

void Profile::clear() noexcept {
  events.clear();
  dropped_events = 0;
  rows.clear();
}

void Profile::entered(const OpDef& op, Phase phase) {
  if (abandoned()) return mute();
  if (!frames_.empty() && frames_.back().phase == Phase::backward) {
    ++within_rule_;
    return;
  }
  frames_.push_back({.op = &op, .phase = phase, .counts = phase == Phase::backward});
  frames_.back().start = Clock::now();
}

Profile::Frame* Profile::own_frame(Phase phase) {
  return !frames_.empty() && within_rule_ == 0 && frames_.back().phase == phase ? &frames_.back() : nullptr;
}

void Profile::ran(const Call& call) {
  Frame* frame = own_frame(Phase::forward);
  if (frame == nullptr || frame->op != &call.op) return;
  frame->counts = true;
  if (call.op.form == OpDef::Form::kernel || call.op.form == OpDef::Form::custom) {
    for (const NDArray& output : call.outputs) frame->bytes += bytes_of(output);
  }
  if (!describes()) return;
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < call.inputs.size(); ++i) list(frame->arrays, i == 0, call.inputs[i]);
  frame->arrays += frame->arrays.empty() ? "-> " : " -> ";
  for (const NDArray& output : call.outputs) list(frame->arrays, &output == call.outputs.data(), output);
  frame->overhead += Clock::now() - start;
}

void Profile::gave_gradient(const Backward&, int, const NDArray& gradient) {
  Frame* frame = own_frame(Phase::backward);
  if (frame == nullptr) return;
  frame->bytes += bytes_of(gradient);
  if (!describes()) return;
  const Clock::time_point start = Clock::now();
  const bool first = frame->arrays.empty();
  if (first) frame->arrays = "-> ";
  list(frame->arrays, first, gradient);
  frame->overhead += Clock::now() - start;
}

void Profile::record(Frame& frame, Clock::time_point end) {
  const Clock::duration own = end - frame.start - frame.parts - frame.overhead;
  const auto [place, is_new] = rows.try_emplace(frame.op->name);
  ProfileRow& row = place->second;
  if (is_new) row.op = frame.op->name;
  OpCost& cost = frame.phase == Phase::forward ? row.forward : row.backward;
  ++cost.calls;
  cost.seconds += seconds_of(own);
  cost.bytes += frame.bytes;
  frame.parts += own;

  if (events.size() < options.trace_events) {
    events.push_back({&row, frame.phase, frame.start - began_, end - frame.start, frame.arrays});
  } else {
    ++dropped_events;
  }
  if (options.log != nullptr) {
    *options.log << fmt::format("{:10.2f} us  {:8}  {:{}}{} {}\n", seconds_of(own) * 1e6, name_of(frame.phase), "",
                                2 * (frames_.size() - 1), row.op, frame.arrays)
                 << std::flush;
  }
}

void Profile::left() noexcept {
  if (within_rule_ > 0) {
    --within_rule_;
    return;
  }
  if (abandoned()) return mute();
  if (frames_.empty()) return;
  const Clock::time_point end = Clock::now();
  Frame& frame = frames_.back();
  try {
    if (frame.counts) record(frame, end);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // A log that fails shows so in its own state, and is no reason to fail the op.
  }
  if (frames_.size() > 1) {
    Frame& outer = frames_[frames_.size() - 2];
    outer.parts += frame.parts;
    outer.overhead += frame.overhead + (Clock::now() - end);
  }
  frames_.pop_back();
}

}  // namespace detail

namespace {

detail::Profile& changeable(std::string_view caller, detail::Profile& profile) {
  if (profile.attached() && !profile.at_home()) detail::fail(caller, "a profiler belongs to the thread that made it");
  return profile;
}

double total_seconds(const ProfileRow& row) { return row.forward.seconds + row.backward.seconds; }

void add(OpCost& total, const OpCost& cost) {
  total.calls += cost.calls;
  total.seconds += cost.seconds;
  total.bytes += cost.bytes;
}

std::string columns(const OpCost& cost) {
  if (cost.calls == 0) return fmt::format("{0:>9} {0:>11} {0:>13}", "-");
  return fmt::format("{:9} {:11.3f} {:13}", cost.calls, cost.seconds * 1e3, cost.bytes);
}

}  // namespace

Profiler::Profiler(const ProfilerOptions& options) : profile_(new detail::Profile(options)) { profile_->attach(); }

Profiler::~Profiler() { profile_->dispose(); }

void Profiler::stop() { changeable("Profiler::stop", *profile_).detach(); }

void Profiler::reset() { changeable("Profiler::reset", *profile_).clear(); }

std::vector<ProfileRow> Profiler::rows() const {
  std::vector<ProfileRow> rows;
  rows.reserve(profile_->rows.size());
  for (const auto& [name, row] : profile_->rows) rows.push_back(row);
  std::sort(rows.begin(), rows.end(), [](const ProfileRow& a, const ProfileRow& b) {
    return total_seconds(a) != total_seconds(b) ? total_seconds(a) > total_seconds(b) : a.op < b.op;
  });
  return rows;
}

std::string to_string(const Profiler& profiler) {
  std::vector<ProfileRow> rows = profiler.rows();
  ProfileRow total{"total"};
  std::size_t width = total.op.size();
  for (const ProfileRow& row : rows) {
    add(total.forward, row.forward);
    add(total.backward, row.backward);
    width = std::max(width, row.op.size());
  }
  rows.push_back(total);
  std::string text = fmt::format("{0:{1}} {2:>6} {3:>9} {4:>11} {5:>13} {3:>9} {6:>11} {5:>13}", "op", width, "time",
                                 "calls", "forward ms", "bytes", "backward ms");
  for (const ProfileRow& row : rows) {
    const double share = total_seconds(total) > 0 ? 100 * total_seconds(row) / total_seconds(total) : 0;
    text += fmt::format("\n{:{}} {:5.1f}% {} {}", row.op, width, share, columns(row.forward), columns(row.backward));
  }
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Profiler& profiler) { return stream << to_string(profiler); }

}  // namespace ndtape
