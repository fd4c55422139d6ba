#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/core/axes.hpp"
#include "ndtape/core/from_values.hpp"

namespace ndtape {

/// An open end of a `range`, or a bound that is left out.
inline constexpr std::nullopt_t none = std::nullopt;

/// The type of `range(...)`.
struct Range {
  std::optional<std::int64_t> start;
  std::optional<std::int64_t> stop;
  std::int64_t step = 1;
};

/// NumPy's `start:stop:step`. Either end may be `none`.
constexpr Range range(std::optional<std::int64_t> start, std::optional<std::int64_t> stop, std::int64_t step = 1) {
  return {start, stop, step};
}

/// The type of `newaxis`.
struct NewAxis {};
/// As an index, a new axis of size 1.
inline constexpr NewAxis newaxis;

/// The type of `ellipsis`.
struct Ellipsis {};
/// As an index, all the axes that the other indices leave out.
inline constexpr Ellipsis ellipsis;

namespace detail {

struct IndexItem {
  enum class Kind : std::uint8_t { integer, range, new_axis, other_axes, array };
  Kind kind = Kind::range;
  Range range = {};
  std::optional<NDArray> array = {};
};

template <class T> inline constexpr bool is_index_vector = false;
template <class T> inline constexpr bool is_index_vector<std::vector<T>> = std::is_integral_v<T>;

/// The view that indices without an array among them choose.
NDArray index_view(const NDArray& x, std::span<const Index> indices);

}  // namespace detail

/// One entry of an index list: an integer, a `range`, `all()`, `newaxis`, `ellipsis`, a mask or an integer array. The
/// last two may be a std::vector.
class Index {
 public:
  template <class T>
    requires std::is_integral_v<T> && (!std::is_same_v<T, bool>)
  Index(T position) : item_{.kind = Kind::integer, .range = {detail::clamped(position), none}} {}
  Index(const Range& range) : item_{.range = range} {}
  Index(All) {}
  Index(NewAxis) : item_{.kind = Kind::new_axis} {}
  Index(Ellipsis) : item_{.kind = Kind::other_axes} {}
  Index(const NDArray& array) : item_{.kind = Kind::array, .array = array} {}
  template <class T>
    requires std::is_integral_v<T>
  Index(const std::vector<T>& list) : Index(array(list)) {}

  friend const detail::IndexItem& item_of(const Index& index) noexcept { return index.item_; }

 private:
  using Kind = detail::IndexItem::Kind;

  detail::IndexItem item_;
};

/// What indexing with masks or integer arrays gives: a copy of the chosen elements. A write straight to the
/// expression, as in `a(mask) = b` or `a(indices) += b`, goes to `a`; once it has a name it is an ordinary array.
class Selection : public NDArray {
 public:
  Selection(const Selection&) = default;
  Selection(Selection&&) noexcept = default;
  ~Selection() = default;

  Selection& operator=(const Selection&) & = default;
  Selection& operator=(NDArray other) & noexcept {
    static_cast<NDArray&>(*this) = std::move(other);
    source_ = NDArray();
    return *this;
  }
  const NDArray& operator=(Operand source) const&& { return written_back(NDArray::assign(std::move(source))); }

#define NDTAPE_WRITE_BACK(name)                                                         \
  const NDArray& name(Operand other) const& { return NDArray::name(std::move(other)); } \
  const NDArray& name(Operand other) const&& { return written_back(NDArray::name(std::move(other))); }
  NDTAPE_WRITE_BACK(assign)
  NDTAPE_WRITE_BACK(operator+=)
  NDTAPE_WRITE_BACK(operator-=)
  NDTAPE_WRITE_BACK(operator*=)
  NDTAPE_WRITE_BACK(operator/=)
  NDTAPE_WRITE_BACK(operator%=)
  NDTAPE_WRITE_BACK(operator&=)
  NDTAPE_WRITE_BACK(operator|=)
  NDTAPE_WRITE_BACK(operator^=)
  NDTAPE_WRITE_BACK(operator<<=)
  NDTAPE_WRITE_BACK(operator>>=)
#undef NDTAPE_WRITE_BACK

 private:
  friend NDArray;

  Selection(NDArray values, NDArray source, std::vector<NDArray> indices, int axis)
      : NDArray(std::move(values)), source_(std::move(source)), indices_(std::move(indices)), axis_(axis) {}

  const NDArray& written_back(const NDArray& values) const;

  /// The view that `indices_` choose from, starting at `axis_`. Undefined where the selection is itself a view.
  NDArray source_;
  std::vector<NDArray> indices_;
  int axis_;
};

/// Deleted because the result would go to the copy and be lost. Write `a(mask) = f(a(mask))`.
Operand in_place(Selection&&) = delete;

template <class... I> auto NDArray::operator()(const I&... indices) const {
  if constexpr (sizeof...(I) == 0) {
    return detail::index_view(*this, {});
  } else if constexpr (((std::is_base_of_v<NDArray, I> || std::is_same_v<I, Index> || detail::is_index_vector<I>) ||
                        ...)) {
    return (*this)(std::vector<Index>{Index(indices)...});
  } else {
    const Index list[] = {Index(indices)...};
    return detail::index_view(*this, list);
  }
}

}  // namespace ndtape
