#include "compiler/trace.hpp"

#include "backends/dense.hpp"
#include "ndtape/core/workspace.hpp"
#include "runtime/copy.hpp"

namespace ndtape::detail::compiling {

NDArray unseen_copy(const RawArray& x) {
  const OutsideWorkspaces outside;
  NDArray copy = allocate(x.shape, x.dtype);
  if (x.size > 0) x.dtype == DType::boolean ? convert_elements(raw(copy), x) : copy_elements(raw(copy), x);
  return copy;
}

std::string elements_as_text(const RawArray& x) {
  const NDArray copy = unseen_copy(x);
  return {raw(copy).bytes(), storage(copy).bytes};
}

std::string specs_as_text(std::span<const NDArray> arrays) {
  std::string text;
  for (const NDArray& x : arrays) text += fmt::format("{}{}", x.dtype(), x.shape());
  return text;
}

}  // namespace ndtape::detail::compiling
