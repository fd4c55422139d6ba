// Making arrays: in new memory, over borrowed memory, and as views.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "ndtape/core/from_values.hpp"
#include "runtime/arena.hpp"
#include "runtime/copy.hpp"
#include "runtime/guarded_memory.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape {
namespace detail {
namespace {

[[noreturn]] void refuse_shape(const Shape& shape) {
  if (shape.rank() > max_rank) refuse("an array has at most {} axes, not {}", max_rank, shape.rank());
  if (!is_concrete(shape)) refuse("the shape {} has a negative size", shape);
  refuse("the shape {} has too many elements", shape);
}

// Room for the size in bytes of any dtype.
constexpr std::int64_t max_elements = std::int64_t{1} << 58;

/// Whether no two indices name one element, zero strides aside. It may say no of an unusual layout where none do.
bool elements_are_distinct(const Layout& layout) {
  const Ints axes = axes_by_stride(layout);
  std::int64_t reach = 0;
  for (int i = axes.rank() - 1; i >= 0; --i) {
    const int axis = static_cast<int>(axes[i]);
    const std::int64_t size = layout.shape[axis], stride = std::abs(layout.strides[axis]);
    if (size < 2 || stride == 0) continue;
    if (stride <= reach) return false;
    reach += (size - 1) * stride;
  }
  return true;
}

void check_strides(const Shape& shape, const Strides& strides) {
  if (strides.rank() != shape.rank()) refuse("the strides {} do not match the shape {}", strides, shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t most = max_elements / max_rank / std::max<std::int64_t>(shape[axis], 1);
    if (strides[axis] > most || strides[axis] < -most) refuse("the strides {} reach past any memory", strides);
  }
}

Storage* memory_for(std::size_t bytes, DType dtype) {
  if (guarded_memory != nullptr) [[unlikely]]
    return guarded_memory->allocate(bytes, dtype);
  return thread_scopes.current != nullptr ? thread_scopes.current->allocate(bytes) : allocate_storage(bytes);
}

}  // namespace

NDArray allocate(const Shape& shape, DType dtype) {
  NDArray array;
  RawArray& view = Internals::raw(array);
  const int rank = shape.rank();
  if (rank < 0 || rank > max_rank) refuse_shape(shape);
  for (const std::int64_t size : shape) {
    view.shape.push_back(size);
    view.strides.push_back(0);
  }
  std::int64_t stride = 1;
  bool empty = false;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const std::int64_t size = shape.data()[axis];
    view.strides.data()[axis] = stride;
    empty |= size == 0;
    if (size < 0 || (size > 0 && __builtin_mul_overflow(stride, size, &stride))) refuse_shape(shape);
  }
  if (stride > max_elements) refuse_shape(shape);
  view.size = empty ? 0 : stride;
  view.dtype = dtype;
  const auto bytes = static_cast<std::size_t>(view.size * item_size(dtype));
  Storage* memory = memory_for(bytes, dtype);
  view.base = memory->data;
  Internals::storage(array) = StorageRef(memory);
  return array;
}

void describe_view(RawArray& view) {
  view.shape.set_free_sizes({});
  const std::int64_t *sizes = view.shape.data(), *strides = view.strides.data();
  if (view.shape.rank() > max_rank) refuse_shape(view.shape);
  std::int64_t count = 1;
  bool contiguous = true, empty = false;
  for (int axis = view.shape.rank() - 1; axis >= 0; --axis) {
    const std::int64_t size = sizes[axis];
    contiguous &= size == 1 || strides[axis] == count;
    empty |= size == 0;
    if (size < 0 || (size > 0 && __builtin_mul_overflow(count, size, &count))) refuse_shape(view.shape);
  }
  if (count > max_elements) refuse_shape(view.shape);
  view.size = empty ? 0 : count;
  view.contiguous = contiguous || empty;
  if (empty) view.offset = 0;
}

NDArray restrided(const NDArray& x, Layout layout) {
  NDArray result = x;
  static_cast<Layout&>(Internals::raw(result)) = std::move(layout);
  describe_view(Internals::raw(result));
  return result;
}

NDArray whole_storage(const NDArray& x) {
  return restrided(x, {{static_cast<std::int64_t>(storage(x).bytes) / item_size(x.dtype())}, {1}, 0});
}

NDArray from_elements(const void* elements, const Shape& shape, DType dtype) {
  NDArray array = allocate(shape, dtype);
  if (array.size() > 0) std::memcpy(raw(array).base, elements, storage(array).bytes);
  return array;
}

NDArray from_scalar(const Scalar& value, DType dtype) {
  NDArray array = allocate({}, dtype);
  visit_dtype(float_types + boolean_types + integer_types + half_types + complex_types, dtype,
              [&]<class T>(T) { *raw(array).data<T>() = value.to<T>(); });
  return array;
}

NDArray from_values(const void* values, std::size_t count, const Shape& shape, DType given,
                    std::optional<DType> dtype) {
  return on_behalf_of("array", [&] {
    if (element_count(shape) != static_cast<std::int64_t>(count)) refuse("{} values do not fill {}", count, shape);
    NDArray array = from_elements(values, shape, given);
    if (given == DType::boolean) convert_elements(raw(array), raw(array));
    return dtype && *dtype != given ? array.astype(*dtype) : array;
  });
}

NDArray borrow_memory(void* data, DType dtype, bool read_only, const Shape& shape, const Strides* strides,
                      Lender* lender) {
  std::unique_ptr<Lender> owner(lender);
  return on_behalf_of("borrow", [&] {
    if (!is_concrete(shape) || element_count(shape) > max_elements) refuse_shape(shape);
    if (strides != nullptr) check_strides(shape, *strides);
    NDArray array;
    RawArray& view = Internals::raw(array);
    view.shape = shape;
    view.strides = strides != nullptr ? *strides : contiguous_strides(shape);
    view.dtype = dtype;
    describe_view(view);
    if (data == nullptr && view.size > 0) refuse("the pointer is null");
    if (reinterpret_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(item_size(real_dtype(dtype))) != 0) {
      refuse("the pointer is not aligned for {}", dtype);
    }

    // A storage starts at its lowest element, wherever negative strides put that.
    const Extent extent = extent_of(view);
    view.offset = -extent.begin;
    view.base = static_cast<char*>(data) + extent.begin * item_size(dtype);
    Storage* memory = allocate_storage(0);
    memory->data = view.base;
    memory->bytes = static_cast<std::size_t>((extent.end - extent.begin) * item_size(dtype));
    memory->lender = owner.release();
    memory->exposed = true;
    Internals::storage(array) = StorageRef(memory);
    memory->self_overlapping = view.size > 0 && !elements_are_distinct(view);
    memory->read_only = read_only || memory->self_overlapping;
    return array;
  });
}

bool owns_alone(const NDArray& x) noexcept {
  const Storage& memory = storage(x);
  return Internals::storage(x).unique() && !memory.exposed.load(std::memory_order_relaxed) && x.is_contiguous() &&
         static_cast<std::size_t>(raw(x).size * item_size(x.dtype())) == memory.bytes;
}

}  // namespace detail
}  // namespace ndtape
