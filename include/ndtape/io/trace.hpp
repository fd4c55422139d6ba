#pragma once

#include <iosfwd>

#include "ndtape/check/profiler.hpp"
#include "ndtape/core/file_name.hpp"

namespace ndtape {

/// Writes a profiler's events in Chrome's Trace Event Format. If the save fails, a file that was there stays as it was.
void save_trace(const detail::FileName& path, const Profiler& profiler);
/// The same to a stream, which it flushes.
void save_trace(std::ostream& stream, const Profiler& profiler);

}  // namespace ndtape
