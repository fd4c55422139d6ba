#include "ndtape/ops/initializers.hpp"

#include "ndtape/ops/extrema.hpp"
#include "ndtape/ops/linalg.hpp"
#include "ndtape/ops/piecewise.hpp"

namespace ndtape::detail {

NDArray truncated_normal(const Shape& shape, DType dtype, double stddev) {
  return on_behalf_of("truncated_normal", [&] {
    if (!(stddev >= 0)) refuse("stddev is {}, and must be 0 or more", stddev);
    const NDArray x = random::normal(shape, dtype);
    for (NDArray outside = abs(x) > 2; any(outside); outside = abs(x) > 2)
      x(outside) = random::normal({sum(outside).item<std::int64_t>()}, dtype);
    return x * stddev;
  });
}

NDArray orthogonal(const Shape& shape, DType dtype, double gain) {
  fan("orthogonal", shape, 1);
  const std::int64_t rows = shape[0], columns = element_count(sub_shape(shape, 1, shape.rank()));
  const NDArray x = random::normal({rows, columns}, dtype);
  return reshape((rows < columns ? transpose(linalg::qr(transpose(x)).q) : linalg::qr(x).q) * gain, shape);
}

}  // namespace ndtape::detail
