#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "ndtape/core/accessor.hpp"
#include "ndtape/core/dependency.hpp"
#include "ndtape/core/operand.hpp"
#include "ndtape/core/raw_array.hpp"
#include "ndtape/core/storage.hpp"

namespace ndtape {

class Index;
class Selection;

namespace detail {
/// Keeps `x`'s memory from being freed or given to another array, even past the end of a workspace's scope.
StorageRef keep_alive(const NDArray& x);
/// Whether `x` is boolean and others have left bytes in it besides 0 and 1. Those mean true, but are no C++ `bool`.
bool has_foreign_booleans(const NDArray& x);
/// Fails in the name of `caller` where it has, for a caller that hands out `const bool*`.
void require_plain_booleans(std::string_view caller, const NDArray& x);
}  // namespace detail

/// A handle to an n-dimensional array. Copies of a handle, and views, share the same memory.
/// As with std::span, `const` protects the handle and not the elements.
class NDArray {
 public:
  /// An undefined array, which stands for an optional argument that is left out.
  NDArray() noexcept {}  // NOLINT(modernize-use-equals-default): `NDArray{}` would then zero the shape
  NDArray(const NDArray& other) : storage_(other.storage_), raw_(other.raw_), binding_(other.binding_, &other) {}
  NDArray(NDArray&&) noexcept = default;
  ~NDArray() = default;

  /// `a = b` makes a named handle refer to another array.
  NDArray& operator=(const NDArray& other) & {
    if (this == &other) return *this;
    other.binding_.read(&other);
    binding_.change();
    raw_ = other.raw_;
    storage_ = other.storage_;
    return *this;
  }
  NDArray& operator=(NDArray&&) & noexcept = default;
  /// `a(...) = b` writes elements.
  const NDArray& operator=(Operand source) const&& { return assign(std::move(source)); }
  /// Unlike a deleted function, it gives the compiler a message. With `volatile` it takes named handles only.
  template <detail::Number T>
  __attribute__((
      unavailable("write a.assign(0.0) to fill the array, or a = ndtape::scalar(0.0) to bind a new one"))) void
  operator=(T) const volatile&;

  bool defined() const noexcept {
    if (storage_.get() != nullptr) [[likely]]
      return true;
    binding_.read();
    return false;
  }
  /// A size that is free in a graph or a recording can be printed and compared, but reading it as a number is an error.
  const Shape& shape() const noexcept { return may_have_free_sizes() ? marked_shape() : raw_.shape; }
  /// In elements.
  const Strides& strides() const noexcept { return raw_.strides; }
  int rank() const noexcept { return raw_.shape.rank(); }
  /// The number of elements.
  std::int64_t size() const {
    if (may_have_free_sizes()) [[unlikely]]
      marked_shape().begin();
    return raw_.size;
  }
  DType dtype() const noexcept { return raw_.dtype; }
  /// Whether the elements follow each other in C order.
  bool is_contiguous() const noexcept { return raw_.contiguous; }

  /// The same values in memory of their own.
  NDArray copy(Order order = Order::c) const;
  /// This array if it is C-contiguous, and otherwise a copy.
  NDArray contiguous() const;
  /// A copy in another dtype. Floats saturate when they become integers, and NaN gives 0.
  NDArray astype(DType dtype) const;

  /// The name of the workspace that holds the elements, or held them; empty for an array outside any.
  std::string_view workspace_name() const noexcept;
  /// Whether the workspace scope that it was made in has ended, so that every use of its elements is refused.
  bool is_stale() const noexcept;
  /// A copy outside any workspace.
  NDArray copy_out_of_workspace() const;
  /// A copy in the scope that encloses the one that holds this array, or outside any where there is none.
  NDArray copy_to_parent_scope() const;

  /// NumPy's indexing. Integers, `range`, `all()`, `newaxis` and `ellipsis` give a view; masks and integer arrays
  /// give a copy. Either can be assigned to.
  template <class... I> auto operator()(const I&... indices) const;
  /// The same with a list that is built at run time.
  Selection operator()(const std::vector<Index>& indices) const;

  /// Writes `source`, broadcast and converted, over the elements.
  const NDArray& assign(Operand source) const;
  const NDArray& operator+=(Operand other) const;
  const NDArray& operator-=(Operand other) const;
  const NDArray& operator*=(Operand other) const;
  const NDArray& operator/=(Operand other) const;
  const NDArray& operator%=(Operand other) const;
  const NDArray& operator&=(Operand other) const;
  const NDArray& operator|=(Operand other) const;
  const NDArray& operator^=(Operand other) const;
  const NDArray& operator<<=(Operand other) const;
  const NDArray& operator>>=(Operand other) const;

  /// The only element, converted to T.
  template <detail::Element T> T item() const { return only_element("item", dtype_of<T>).template to<T>(); }
  /// The truth of the only element.
  explicit operator bool() const { return only_element("bool", DType::boolean).to<bool>(); }

  /// The element at one index per axis, converted to T. Negative indices count from the end.
  template <detail::Element T, class... I>
    requires(std::is_integral_v<I> && ...)
  T at(I... indices) const {
    return at<T>(Ints{detail::clamped(indices)...});
  }
  template <detail::Element T> T at(const Ints& indices) const {
    return element(indices, dtype_of<T>).template to<T>();
  }

  /// The elements in C order, converted to T.
  template <detail::Element T> std::vector<T> to_vector() const {
    using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
    std::vector<Stored> values(readable_size());
    copy_elements(values.data(), dtype_of<T>);
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// The elements of a C-contiguous array of dtype T. Ask for `const T` to read through a handle that is not const:
  /// once a writable pointer is out, tapes have to copy the array whenever they save it.
  template <detail::Element T> T* data() {
    return static_cast<T*>(open("data", dtype_of<T>, contiguous_rank, !std::is_const_v<T>));
  }
  template <detail::Element T> const T* data() const {
    return static_cast<const T*>(open("data", dtype_of<T>, contiguous_rank, false));
  }

  /// Access by indices to an array of dtype T, this rank and any layout. Ask for `const T` to only read.
  template <detail::Element T, int Rank>
    requires(Rank >= 0)
  Accessor<T, Rank> accessor() const {
    if constexpr (std::is_same_v<T, const bool>) {
      if (detail::has_foreign_booleans(*this)) return copy().accessor<T, Rank>();
    }
    T* const first = static_cast<T*>(open("accessor", dtype_of<T>, Rank, !std::is_const_v<T>));
    return {detail::keep_alive(*this), first, raw_};
  }

 private:
  friend detail::Internals;
  static constexpr int contiguous_rank = -1;

  bool may_have_free_sizes() const noexcept {
    return storage_.get() != nullptr && storage_->has_free_sizes.load(std::memory_order_relaxed);
  }
  [[gnu::cold]] const Shape& marked_shape() const noexcept;
  Scalar only_element(std::string_view caller, DType wanted) const;
  Scalar element(const Ints& indices, DType wanted) const;
  std::size_t readable_size() const;
  void copy_elements(void* destination, DType wanted) const;
  /// The address of the first element.
  void* open(std::string_view caller, DType wanted, int wanted_rank, bool writable) const;

  detail::StorageRef storage_;
  RawArray raw_;
  detail::Dependency binding_;
};

/// Whether two arrays are views of the same storage.
bool shares_storage(const NDArray& a, const NDArray& b);

/// Writes `to_string(x)`. It is declared here so that GoogleTest prints arrays the same way in every file.
std::ostream& operator<<(std::ostream& stream, const NDArray& x);

namespace detail {

/// The library's way into NDArray and Operand.
struct Internals {
  static const RawArray& raw(const NDArray& x) noexcept { return x.raw_; }
  static RawArray& raw(NDArray& x) noexcept { return x.raw_; }
  static const StorageRef& storage(const NDArray& x) noexcept { return x.storage_; }
  static StorageRef& storage(NDArray& x) noexcept { return x.storage_; }

  static const Dependency& binding(const NDArray& x) noexcept { return x.binding_; }

  static Scalar only_element(const NDArray& x) { return x.only_element("item", x.dtype()); }

  static const Scalar& scalar(const Operand& x) noexcept { return x.scalar_; }
  static bool is_expiring(const Operand& x) noexcept { return x.role_ == Operand::Role::expiring; }
  static bool is_destination(const Operand& x) noexcept { return x.role_ == Operand::Role::destination; }
};

inline const RawArray& raw(const NDArray& x) noexcept { return Internals::raw(x); }
inline Storage& storage(const NDArray& x) noexcept { return *Internals::storage(x).get(); }
inline std::uint64_t version_of(const NDArray& x) noexcept {
  return storage(x).version.load(std::memory_order_relaxed);
}
/// Whether the elements can be read: it is neither undefined, a graph's variable nor stale.
inline bool has_data(const NDArray& x) noexcept {
  return x.defined() &&
         (storage(x).kind == Storage::Kind::plain || (storage(x).kind != Storage::Kind::symbolic && !x.is_stale()));
}
/// The shape with -1 for each free size, for code that takes care of those.
inline Shape static_shape(const NDArray& x) { return x.shape().with_free_sizes_unknown(); }
inline DType operand_dtype(const Operand& x) noexcept {
  return x.array() != nullptr ? x.array()->dtype() : Internals::scalar(x).dtype();
}

/// A C-contiguous array of uninitialised elements. Refuses a negative size, or more than memory holds.
NDArray allocate(const Shape& shape, DType dtype);
/// A C-contiguous array that holds a copy of `elements`.
NDArray from_elements(const void* elements, const Shape& shape, DType dtype);
/// A rank-0 array.
NDArray from_scalar(const Scalar& value, DType dtype);
/// Sets `size` and `contiguous` from a new layout. Refuses a shape that no array can have.
void describe_view(RawArray& view);
/// Another view of `x`'s storage. The layout must lie within it.
NDArray restrided(const NDArray& x, Layout layout);
/// All the elements of `x`'s storage, as one axis.
NDArray whole_storage(const NDArray& x);
/// Why a stale storage is so, in words that follow "it".
std::string why_stale(const Storage& storage);
/// Whether nothing else can see `x`'s memory, and `x` is all of it in C order.
bool owns_alone(const NDArray& x) noexcept;
/// Fails in the name of `caller` where `x` is undefined.
void require_defined(std::string_view caller, const NDArray& x, std::string_view what = "the array");
/// Fails in the name of `caller` where `x` is undefined, or has no elements to read.
void require_data(std::string_view caller, const NDArray& x, std::string_view what = "the array");

}  // namespace detail
}  // namespace ndtape
