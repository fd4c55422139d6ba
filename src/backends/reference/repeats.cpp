#include "backends/reference/repeats.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace ndtape::detail::reference {

using std::int64_t, std::uint64_t;

Repeats::Repeats(const NDArray& values) : codes_({values.size()}) {
  const int64_t size = values.size();
  if (size == 0) return;
  const auto* const keys = raw(values).data<const int64_t>();
  int64_t least = keys[0], most = keys[0], bits = 0;
  for (int64_t i = 0; i < size; ++i) {
    least = std::min(least, keys[i]);
    most = std::max(most, keys[i]);
    bits |= keys[i] - keys[0];
  }
  // Values that lie close together, apart from a common power of two, index the table directly. Others are hashed.
  const int shift = bits == 0 ? 0 : std::countr_zero(static_cast<uint64_t>(bits));
  const int64_t span = ((most - least) >> shift) + 1;
  const auto hashed_cells = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * size)));
  const bool direct = span <= hashed_cells;
  const int hash_shift = 64 - std::countr_zero(static_cast<uint64_t>(hashed_cells));
  constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;

  // Each cell has the latest position of a value.
  const Buffer<int64_t> latest({direct ? span : hashed_cells});
  std::fill(latest.begin(), latest.end(), -1);
  for (int64_t i = 0; i < size; ++i) {
    int64_t cell = (keys[i] - least) >> shift;
    if (!direct) {
      cell = static_cast<int64_t>(static_cast<uint64_t>(cell) * golden_ratio >> hash_shift);
      while (latest[cell] >= 0 && keys[latest[cell]] != keys[i]) cell = (cell + 1) & (hashed_cells - 1);
    }
    const int64_t before = std::exchange(latest[cell], i);
    if (before < 0) {
      codes_[i] = is_first | is_last;
      continue;
    }
    int64_t& code = codes_[before];
    code = (code & is_first) != 0 ? count_++ * group_unit + is_first : code - is_last;
    codes_[i] = (code & ~is_first) | is_last;
  }
}

}  // namespace ndtape::detail::reference
