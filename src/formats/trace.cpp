#include "ndtape/io/trace.hpp"

#include <ostream>

#include <nlohmann/json.hpp>

#include "check/profiler.hpp"
#include "formats/files.hpp"

namespace ndtape {
namespace {

using detail::Profile;

constexpr std::string_view caller = "save_trace";

const Profile& traced(const Profiler& profiler) {
  const Profile& profile = profile_of(profiler);
  if (profile.options.trace_events == 0)
    detail::fail(caller, "the profiler keeps no trace; make it with a cap such as {{.trace_events = 100000}}");
  return profile;
}

double microseconds(Profile::Clock::duration time) { return std::chrono::duration<double, std::micro>(time).count(); }

/// Event by event, so that a long trace is not held twice.
void write_trace(std::ostream& stream, const Profile& profile) {
  stream << fmt::format(R"({{"displayTimeUnit":"ns","otherData":{{"dropped_events":{}}},"traceEvents":[)",
                        profile.dropped_events);
  for (const Profile::Event& event : profile.events) {
    const nlohmann::json complete_event = {{"ph", "X"},
                                           {"name", event.row->op},
                                           {"cat", name_of(event.phase)},
                                           {"ts", microseconds(event.start)},
                                           {"dur", microseconds(event.length)},
                                           {"pid", 1},
                                           {"tid", 1},
                                           {"args", {{"arrays", event.arrays}}}};
    stream << (&event == profile.events.data() ? "\n" : ",\n")
           << complete_event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  stream << "\n]}\n";
}

}  // namespace

void save_trace(const detail::FileName& path, const Profiler& profiler) {
  const Profile& profile = traced(profiler);
  detail::on_behalf_of(caller, [&] {
    detail::replace_file(path.text(), detail::Format::trace, [&](std::ostream& file) { write_trace(file, profile); });
  });
}

void save_trace(std::ostream& stream, const Profiler& profiler) {
  detail::without_stream_exceptions([&] {
    write_trace(stream, traced(profiler));
    stream.flush();
  });
  if (!stream) detail::fail(caller, "cannot write to the stream");
}

}  // namespace ndtape
