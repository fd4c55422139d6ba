#include "ndtape/core/error.hpp"

namespace ndtape {

Error::Error(std::string_view op, std::string_view cause)
    : std::runtime_error(fmt::format("{}: {}", op, cause)), op_length_(op.size()) {}

void detail::throw_error(std::string_view op, fmt::string_view format, fmt::format_args args) {
  throw Error(op, fmt::vformat(format, args));
}

}  // namespace ndtape
