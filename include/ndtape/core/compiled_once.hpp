#pragma once

namespace ndtape::detail {

/// The only argument of a function template that is one just so that it can be `extern`. Such a function is defined in
/// its header and instantiated in src/instances/. Neither it nor the inline code that only it calls is compiled into a
/// user's program again, and it is optimised whatever that program's flags are.
struct CompiledOnce;

}  // namespace ndtape::detail
