#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/contractions.hpp"

namespace ndtape::detail::reference {

void add_cross(const OpTable& table) {
  add_kernel(table, "cross", number_types, []<class T>(T, const KernelCall& call) {
    const RawArray& result = call.output();
    const Buffer<T> a(result.shape), b(result.shape);
    for (int input = 0; input < 2; ++input) {
      T* const data = (input == 0 ? a : b).begin();
      copy_elements({{result.shape, contiguous_strides(result.shape)}, data, result.size, dtype_of<T>, false},
                    call.input(input));
    }
    const std::int64_t step = contiguous_strides(result.shape)[params<CrossParams>(call).axis];
    // The products are wide, since they can overflow or cancel where their difference fits.
    const auto product = [&](std::int64_t i, std::int64_t j) {
      return static_cast<Wide<T>>(a[i]) * static_cast<Wide<T>>(b[j]);  // NOLINT(bugprone-signed-char-misuse)
    };
    T* const c = result.data<T>();
    for (std::int64_t block = 0; block < result.size; block += 3 * step) {
      for (std::int64_t x = block; x < block + step; ++x) {
        const std::int64_t y = x + step, z = y + step;
        c[x] = static_cast<T>(product(y, z) - product(z, y));
        c[y] = static_cast<T>(product(z, x) - product(x, z));
        c[z] = static_cast<T>(product(x, y) - product(y, x));
      }
    }
  });
}

}  // namespace ndtape::detail::reference
