#pragma once

#include <csignal>

#include <sys/resource.h>

#include "support/arrays.hpp"

namespace ndtape::test {

/// The text of the Error that `work` throws when no file may grow past 1,000 bytes.
inline std::string error_with_little_space(const std::function<void()>& work) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight{1000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  std::string error = error_of(work);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  return error;
}

}  // namespace ndtape::test
