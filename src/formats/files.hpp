#pragma once

#include <cstdint>
#include <fstream>
#include <string>

#include "formats/extensions.hpp"
#include "ndtape/core/error.hpp"
#include "ndtape/core/function_ref.hpp"

namespace ndtape::detail {

/// Opens a file of bytes. Refuses, with the name and the cause, one that cannot be read.
std::ifstream open_file(const std::string& path);

/// The length of a file that has just been opened. Refuses a pipe, with a cause that reads on from its name.
std::int64_t file_size(std::istream& file);

/// Runs `work`, and puts `subject` before the cause of any Error that it throws.
template <class Work> decltype(auto) speaking_of(std::string_view subject, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    refuse("{} {}", subject, error.cause());
  }
}

/// Puts what `write` produces at `path`, whole or not at all. A file that is there keeps its permissions, and a
/// symbolic link keeps pointing to it. A pipe or a device cannot be replaced, and is written to directly.
/// Refuses a name that promises another format.
void replace_file(const std::string& path, Format format, FunctionRef<void(std::ostream&)> write);

/// Runs `work` on a user's stream, which may have been asked for exceptions. Its state tells the same story afterwards.
template <class F> void without_stream_exceptions(const F& work) {
  try {
    work();
  } catch (const std::ios::failure&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace ndtape::detail
