#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/contractions.hpp"

namespace ndtape::detail::reference {

void add_cross(const OpTable& table) {
  add_kernel(table, "cross", number_types, []<class T>(T, const KernelCall& call) {
    const RawArray& result = call.output();
    const auto like_result = [&](int input) {
      const NDArray& x = call_of(call).inputs[input];
      if (x.is_contiguous() && x.size() == result.size) return x;
      NDArray copy = allocate(result.shape, result.dtype);
      copy_elements(raw(copy), raw(x));
      return copy;
    };
    const NDArray left = like_result(0), right = like_result(1);
    const T *const a = raw(left).template data<T>(), *const b = raw(right).template data<T>();
    const std::int64_t step = contiguous_strides(result.shape)[params<CrossParams>(call).axis];
    // The products are wide, since they can overflow or cancel where their difference fits.
    const auto product = [&](std::int64_t i, std::int64_t j) {
      return static_cast<Wide<T>>(a[i]) * static_cast<Wide<T>>(b[j]);  // NOLINT(bugprone-signed-char-misuse)
    };
    T* const c = result.data<T>();
    share_work(result.size / (3 * step), 8 * step, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t block = begin * 3 * step; block < end * 3 * step; block += 3 * step) {
        for (std::int64_t x = block; x < block + step; ++x) {
          const std::int64_t y = x + step, z = y + step;
          const std::array vector{product(y, z) - product(z, y), product(z, x) - product(x, z),
                                  product(x, y) - product(y, x)};
          for (int i = 0; i < 3; ++i) c[x + i * step] = static_cast<T>(vector[i]);
        }
      }
    });
  });
}

}  // namespace ndtape::detail::reference
