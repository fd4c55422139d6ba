// The program's own access to an array's elements.

#include "ndtape/core/ndarray.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/symbol.hpp"
#include "runtime/arena.hpp"
#include "runtime/copy.hpp"
#include "runtime/strided_loop.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape {
namespace {

using detail::fail;

/// The array that stands in for `x` during a gradient check; undefined where there is none.
NDArray stand_in_for(const NDArray& x) {
  if (!detail::interceptors.answering) return {};
  NDArray other = detail::substituted(x);
  return shares_storage(other, x) ? NDArray() : std::move(other);
}

void announce_read(std::string_view caller, const NDArray& x, DType wanted) {
  detail::require_data(caller, x);
  if (is_complex(x.dtype()) && !is_complex(wanted) && wanted != DType::boolean) {
    fail(caller, "{} to {} would drop the imaginary part; take real() or abs() first", x.dtype(), wanted);
  }
  detail::announce_read(x);
}

Scalar read(const RawArray& x, std::int64_t offset) {
  if (x.dtype == DType::boolean) return x.data<std::uint8_t>()[offset] != 0;
  Scalar value;
  detail::visit_dtype(x.dtype, [&]<class T>(T) { value = x.data<T>()[offset]; });
  return value;
}

}  // namespace

void detail::require_defined(std::string_view caller, const NDArray& x, std::string_view what) {
  if (!x.defined()) fail(caller, "{} is undefined: it was never given a value, or was moved from", what);
}

void detail::require_data(std::string_view caller, const NDArray& x, std::string_view what) {
  require_defined(caller, x, what);
  if (const Symbol* symbol = symbol_of(x)) {
    fail(caller, "{} is the graph variable \"{}\", which has no elements until its graph runs", what, symbol->name());
  }
  if (is_stale(storage(x))) {
    if (storage(x).kind == Storage::Kind::example) fail(caller, "{} {}", what, why_stale(storage(x)));
    fail(caller, "{} is stale: it {}; copy_out_of_workspace() keeps an array past its scope", what,
         why_stale(storage(x)));
  }
}

bool detail::has_foreign_booleans(const NDArray& x) {
  if (x.dtype() != DType::boolean || !x.defined() || !storage(x).exposed || !has_data(storage(x))) return false;
  const RawArray& view = raw(x);
  const StridedLoop<1> loop(without_repeats(view).shape, {&view});
  const std::int64_t stride = loop.axis(0).strides[0];
  std::uint8_t all_bits = 0;
  loop.for_each_run(0, loop.size(), [&](const auto& at, std::int64_t count) {
    const std::uint8_t* const bytes = view.data<std::uint8_t>() + at[0];
    std::uint8_t bits = 0;
    if (stride == 1) {
      for (std::int64_t i = 0; i < count; ++i) bits |= bytes[i];
    } else {
      for (std::int64_t i = 0; i < count; ++i) bits |= bytes[i * stride];
    }
    all_bits |= bits;
  });
  return all_bits > 1;
}

void detail::require_plain_booleans(std::string_view caller, const NDArray& x) {
  if (has_foreign_booleans(x))
    fail(caller, "the boolean array holds bytes besides 0 and 1, which C++ cannot read as bool; copy() it first");
}

const Shape& NDArray::marked_shape() const noexcept {
  if (detail::interceptors.handling_free_sizes > 0) return raw_.shape;
  if (const detail::Symbol* symbol = detail::symbol_of(*this)) return symbol->shape();
  const Shape* marked = &raw_.shape;
  detail::for_each_listener([&](detail::Interceptor& one) {
    if (const Shape* shape = one.marked_shape(*this)) marked = shape;
  });
  return *marked;
}

Scalar NDArray::only_element(std::string_view caller, DType wanted) const {
  if (const NDArray other = stand_in_for(*this); other.defined()) return other.only_element(caller, wanted);
  announce_read(caller, *this, wanted);
  if (size() != 1) fail(caller, "an array of shape {} has {} elements, not one; reduce it first", shape(), size());
  return read(raw_, 0);
}

Scalar NDArray::element(const Ints& indices, DType wanted) const {
  if (const NDArray other = stand_in_for(*this); other.defined()) return other.element(indices, wanted);
  announce_read("at", *this, wanted);
  if (indices.rank() != rank()) fail("at", "the indices {} are not one for each axis of {}", indices, shape());
  std::int64_t offset = 0;
  for (int axis = 0; axis < rank(); ++axis) {
    const std::int64_t index = indices[axis], count = shape()[axis];
    if (index < -count || index >= count)
      fail("at", "index {} is out of range for axis {} of size {}", index, axis, count);
    offset += (index < 0 ? index + count : index) * strides()[axis];
  }
  return read(raw_, offset);
}

std::size_t NDArray::readable_size() const {
  detail::require_data("to_vector", *this);
  // Only a broadcast view can claim more elements than any memory holds.
  if (size() > std::int64_t{1} << 40) fail("to_vector", "an array of shape {} is too large for a vector", shape());
  return static_cast<std::size_t>(size());
}

void NDArray::copy_elements(void* destination, DType wanted) const {
  if (const NDArray other = stand_in_for(*this); other.defined()) return other.copy_elements(destination, wanted);
  announce_read("to_vector", *this, wanted);
  detail::convert_elements({{shape(), detail::contiguous_strides(shape())}, destination, size(), wanted}, raw_);
}

void* NDArray::open(std::string_view caller, DType wanted, int wanted_rank, bool writable) const {
  if (const NDArray other = stand_in_for(*this); other.defined())
    return other.open(caller, wanted, wanted_rank, writable);
  detail::require_data(caller, *this);
  if (wanted != dtype()) fail(caller, "the array is {}, not {}; astype() converts", dtype(), wanted);
  if (wanted_rank == contiguous_rank && !is_contiguous()) {
    fail(caller, "shape {} with strides {} is not C-contiguous; use contiguous() or accessor()", shape(), strides());
  }
  if (wanted_rank != contiguous_rank && wanted_rank != rank()) {
    fail(caller, "an array of shape {} does not have rank {}", shape(), wanted_rank);
  }
  if (writable && (storage_->read_only || detail::is_broadcast(raw_))) {
    fail(caller, "the array is {}; ask for a const element type",
         storage_->read_only ? "read-only" : "a broadcast view");
  }
  // Memory of our own is not scanned, because programs call data() in the loops that fill and read it.
  if (!writable && detail::lender_of(*storage_.get()) != nullptr) detail::require_plain_booleans(caller, *this);
  announce_read(caller, *this, wanted);
  if (writable) detail::announce_write(*this, true);
  return raw_.bytes();
}

bool shares_storage(const NDArray& a, const NDArray& b) {
  return a.defined() && b.defined() && &detail::storage(a) == &detail::storage(b);
}

}  // namespace ndtape
