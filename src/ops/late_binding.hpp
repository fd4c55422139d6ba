#pragma once

#include <memory>

#include "dispatch/op_def.hpp"

namespace ndtape::detail {

/// The op behind `call_with`. Its attributes depend on the op that it runs, so they fit no Params struct.
std::shared_ptr<OpDef> make_late_call();

}  // namespace ndtape::detail
