#include "ndtape/ops/lists.hpp"

#include <algorithm>
#include <array>
#include <memory>

#include "ndtape/core/from_values.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/joining.hpp"
#include "ndtape/ops/slices.hpp"
#include "ops/add_ops.hpp"

namespace ndtape::detail::ops {
namespace {

/// Elements that are not set take no memory, so this bounds only the time that a visit to all of them takes.
constexpr std::int64_t longest_list = std::int64_t{1} << 24;

/// A tree that never changes, and shares all but one path with the list that it was made from.
class ArrayList final : public Lender {
 public:
  ArrayList() = default;
  explicit ArrayList(const NDArray& list) {
    if (const auto* attached = dynamic_cast<const ArrayList*>(storage(list).lender)) {
      *this = *attached;
    } else {
      grow_to(one_integer(list, "a list"));
    }
  }

  static std::int64_t one_integer(const NDArray& x, std::string_view what) {
    if (!is_integer(x.dtype()) || x.size() != 1) refuse("{} cannot be {} {}", what, x.dtype(), x.shape());
    return x.item<std::int64_t>();
  }

  std::int64_t length() const { return length_; }

  /// Refuses an index before the start, or from `end` on.
  std::int64_t position(std::int64_t index, std::int64_t end) const {
    if (index < -length_ || index >= end) refuse("index {} is out of range for a list of {}", index, length_);
    return index < 0 ? index + length_ : index;
  }

  /// Undefined where the element is not set.
  NDArray operator[](std::int64_t index) const {
    const Node* node = root_.get();
    for (; node != nullptr && index > 0; index = (index - 1) / fan) node = node->children[(index - 1) % fan].get();
    return node != nullptr ? node->element : NDArray();
  }

  void set(std::int64_t index, const NDArray& x) {
    grow_to(std::max(length_, index + 1));
    root_ = with(root_.get(), index, x);
  }

  void drop_last() {
    set(length_ - 1, {});
    --length_;
  }

  NDArray handle() const {
    auto* attached = new ArrayList(*this);
    return borrow_memory(&attached->length_, DType::int64, true, {}, nullptr, attached);
  }

 private:
  static constexpr std::int64_t fan = 8;
  struct Node {
    NDArray element;
    std::array<std::shared_ptr<const Node>, fan> children;
  };

  static std::shared_ptr<const Node> with(const Node* node, std::int64_t index, const NDArray& x) {
    auto copy = node != nullptr ? std::make_shared<Node>(*node) : std::make_shared<Node>();
    if (index == 0) {
      copy->element = x;
    } else {
      auto& child = copy->children[(index - 1) % fan];
      child = with(child.get(), (index - 1) / fan, x);
    }
    return copy;
  }

  void grow_to(std::int64_t length) {
    if (length < 0 || length > longest_list) refuse("a list has 0 to {} elements, not {}", longest_list, length);
    length_ = length;
  }

  std::shared_ptr<const Node> root_;
  std::int64_t length_ = 0;
};

std::int64_t list_index(const NDArray& x) { return ArrayList::one_integer(x, "an index"); }

std::vector<std::int64_t> list_indices(const NDArray& x) {
  if (!is_integer(x.dtype()) || x.rank() != 1) refuse("indices or sizes cannot be {} {}", x.dtype(), x.shape());
  return x.to_vector<std::int64_t>();
}

NDArray element_of(const ArrayList& list, std::int64_t index, const ReadsList::Params& p) {
  const NDArray x = list[list.position(index, list.length())];
  if (!x.defined()) {
    if (!p.shape || !is_concrete(*p.shape)) refuse("element {} of the list is not set", index);
    return zeros(*p.shape, p.dtype);
  }
  // The gradient checker runs a graph on wider floats than it was built for.
  const bool is_widened =
      is_inexact(p.dtype) && kind_of(x.dtype()) == kind_of(p.dtype) && item_size(x.dtype()) > item_size(p.dtype);
  if ((x.dtype() != p.dtype && !is_widened) || !shapes_agree(x.shape(), p.element_shape()))
    refuse("element {} of the list is {} {}, not {} {}", index, x.dtype(), x.shape(), p.dtype, p.element_shape());
  return x;
}

std::vector<NDArray> elements_of(Inputs in, const ReadsList::Params& p) {
  const ArrayList list(in[0]);
  std::vector<NDArray> elements;
  if (in.size() > 1) {
    for (const std::int64_t index : list_indices(in[1])) elements.push_back(element_of(list, index, p));
  } else {
    for (std::int64_t index = 0; index < list.length(); ++index) elements.push_back(element_of(list, index, p));
  }
  return elements;
}

/// What no elements join into.
NDArray nothing_of(Shape shape, DType dtype) {
  if (shape.rank() < 0) return zeros({0}, dtype);
  for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = std::max<std::int64_t>(shape[axis], 0);
  return zeros(shape, dtype);
}

NDArray part_of(const NDArray& x, int axis, std::int64_t first, std::int64_t count) {
  Ints begin = Ints::filled(x.rank(), 0), size = x.shape();
  begin[axis] = first;
  size[axis] = count;
  return slice(x, begin, size);
}

}  // namespace

NDArray ListLength::compose(Inputs in, const Params&) { return scalar(ArrayList(in[0]).length()); }

NDArray ListSet::compose(Inputs in, const Params&) {
  ArrayList list(in[0]);
  list.set(list.position(list_index(in[1]), longest_list), in[2]);
  return list.handle();
}

NDArray ListInsert::compose(Inputs in, const Params&) {
  ArrayList list(in[0]);
  const std::int64_t place = list.position(list_index(in[1]), list.length() + 1);
  for (std::int64_t i = list.length(); i > place; --i) list.set(i, list[i - 1]);
  list.set(place, in[2]);
  return list.handle();
}

NDArray ListErase::compose(Inputs in, const Params&) {
  ArrayList list(in[0]);
  for (std::int64_t i = list.position(list_index(in[1]), list.length()); i + 1 < list.length(); ++i)
    list.set(i, list[i + 1]);
  list.drop_last();
  return list.handle();
}

NDArray ListScatter::compose(Inputs in, const Params&) {
  ArrayList list(in[0]);
  const std::vector<std::int64_t> indices = list_indices(in[1]);
  if (in[2].rank() == 0 || in[2].shape()[0] != std::ssize(indices))
    refuse("there are {} indices for an array of {}", indices.size(), in[2].shape());
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) list.set(list.position(indices[i], longest_list), in[2](i));
  return list.handle();
}

NDArray ListSplit::compose(Inputs in, const Params& p) {
  const NDArray& x = in[0];
  const int axis = normalize_axis(p.axis, x.rank());
  const std::int64_t whole = x.shape()[axis];
  ArrayList list;
  std::int64_t done = 0;
  const auto add = [&](std::int64_t size) {
    if (size < 0 || size > whole - done) refuse("a part of {} does not fit the {} that are left", size, whole - done);
    const NDArray part = part_of(x, axis, std::exchange(done, done + size), size);
    list.set(list.length(), in.size() == 1 ? squeeze(part, axis) : part);
  };
  if (in.size() == 1 || in[1].rank() == 0) {
    const std::int64_t size = in.size() == 1 ? 1 : ArrayList::one_integer(in[1], "a size");
    if (size <= 0) refuse("the size of a part is {}, and must be 1 or more", size);
    while (done < whole) add(std::min(size, whole - done));
  } else {
    for (const std::int64_t size : list_indices(in[1])) add(size);
    if (done != whole) refuse("the sizes add up to {}, not {}", done, whole);
  }
  return list.handle();
}

NDArray ListGet::compose(Inputs in, const Params& p) { return element_of(ArrayList(in[0]), list_index(in[1]), p); }

Shape ListStack::shape(Inputs, const Params& p) {
  if (!p.shape) return Shape::unknown();
  const int rank = p.shape->rank(), axis = normalize_axis(p.axis, rank + 1);
  return joined(joined(sub_shape(*p.shape, 0, axis), {unknown_size}), sub_shape(*p.shape, axis, rank));
}

NDArray ListStack::compose(Inputs in, const Params& p) {
  const std::vector<NDArray> elements = elements_of(in, p);
  return elements.empty() ? nothing_of(shape(in, p), p.dtype) : stack(elements, p.axis);
}

Shape ListConcat::shape(Inputs, const Params& p) {
  Shape shape = p.element_shape();
  if (p.shape) shape[normalize_axis(p.axis, shape.rank())] = unknown_size;
  return shape;
}

NDArray ListConcat::compose(Inputs in, const Params& p) {
  const std::vector<NDArray> elements = elements_of(in, p);
  return elements.empty() ? nothing_of(shape(in, p), p.dtype) : concat(elements, p.axis);
}

}  // namespace ndtape::detail::ops

void ndtape::detail::add_list_ops(OpTable& table) { add_ops<ops::ListOps>(table); }
