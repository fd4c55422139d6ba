#pragma once

#include "check/sandbox.hpp"
#include "check/subject.hpp"
#include "ndtape/check/grad_check.hpp"

namespace ndtape::detail::checking {

/// Checks a problem whose function runs in `sandbox`. Its masks and noise are taken from the options.
GradCheck check(Problem problem, const CheckOptions& options, const Sandbox& sandbox);

}  // namespace ndtape::detail::checking
