#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"

namespace ndtape::detail::reference {

void add_linear_scan(const OpTable& table) {
  add_kernel(table, "linear_scan", number_types, []<class T>(T, const KernelCall& call) {
    const Dense<T> a(call, 0), b(call, 1);
    const std::int64_t length = call.output().shape[-1];
    for (std::int64_t first = 0; first < call.output().size; first += length) {
      Wide<T> y{};
      for (std::int64_t i = first; i < first + length; ++i) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse)
        y = i == first ? static_cast<Wide<T>>(b[i]) : static_cast<Wide<T>>(a[i]) * y + static_cast<Wide<T>>(b[i]);
        call.output().data<T>()[i] = static_cast<T>(y);
      }
    }
  });
}

}  // namespace ndtape::detail::reference
