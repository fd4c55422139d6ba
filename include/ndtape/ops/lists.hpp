#pragma once

// Lists of arrays, as imported models have them. A list travels as a rank-0 int64 array that holds its length, with the
// elements attached to its storage. So it passes through control flow like any value, and a tape sees the elements
// themselves. A plain integer n is a list of n elements that are not set. No op changes a list; each gives a new one,
// in logarithmic time unless it moves or visits many elements.
//
// Copying such an array drops its elements, so a list in a graph must come from a node, never from a constant.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "ndtape/dispatch/op.hpp"
#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/array_list.hpp"
#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/joining.hpp"

namespace ndtape::detail::ops {

struct ListOp : Definition {
  static constexpr InputSet promoted{};
  static constexpr bool any_rank = true;
};

struct GivesList : ListOp {
  static DType result_type(DType) { return DType::int64; }
  template <class P> static Shape shape(Inputs, const P&) { return {}; }
};

struct ReadsList : ListOp {
  /// What the elements are known to be. Where every size is known, one that is not set reads as zeros.
  struct Params {
    DType dtype = DType::float32;
    std::optional<Shape> shape = {};
    int axis = 0;
    void fields(Fields& field) {
      field.required("dtype", dtype);
      field("shape", shape);
      field("axis", axis);
    }
    Shape element_shape() const { return shape.value_or(Shape::unknown()); }
  };
  static DType result_type(DType, const Params& p) { return p.dtype; }
};

inline std::int64_t list_index(const NDArray& x) { return ArrayList::one_integer(x, "an index"); }

inline std::vector<std::int64_t> list_indices(const NDArray& x) {
  if (!is_integer(x.dtype()) || x.rank() != 1) refuse("indices or sizes cannot be {} {}", x.dtype(), x.shape());
  return x.to_vector<std::int64_t>();
}

inline NDArray list_element(const ArrayList& list, std::int64_t index, const ReadsList::Params& p) {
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

inline std::vector<NDArray> list_elements(Inputs in, const ReadsList::Params& p) {
  const ArrayList list(in[0]);
  std::vector<NDArray> elements;
  if (in.size() > 1) {
    for (const std::int64_t index : list_indices(in[1])) elements.push_back(list_element(list, index, p));
  } else {
    for (std::int64_t index = 0; index < list.length(); ++index) elements.push_back(list_element(list, index, p));
  }
  return elements;
}

/// What no elements join into.
inline NDArray join_of_nothing(Shape shape, DType dtype) {
  if (shape.rank() < 0) return zeros({0}, dtype);
  for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = std::max<std::int64_t>(shape[axis], 0);
  return zeros(shape, dtype);
}

struct ListLength : GivesList {
  static constexpr std::string_view name = "list_length";
  static NDArray compose(Inputs in, const Params&) { return scalar(ArrayList(in[0]).length()); }
};

struct ListSet : GivesList {
  static constexpr std::string_view name = "list_set";
  static constexpr Arity arity{3};
  static NDArray compose(Inputs in, const Params&) {
    ArrayList list(in[0]);
    list.set(list.position(list_index(in[1]), longest_list), in[2]);
    return list.handle();
  }
};

struct ListInsert : GivesList {
  static constexpr std::string_view name = "list_insert";
  static constexpr Arity arity{3};
  static NDArray compose(Inputs in, const Params&) {
    ArrayList list(in[0]);
    const std::int64_t place = list.position(list_index(in[1]), list.length() + 1);
    for (std::int64_t i = list.length(); i > place; --i) list.set(i, list[i - 1]);
    list.set(place, in[2]);
    return list.handle();
  }
};

struct ListErase : GivesList {
  static constexpr std::string_view name = "list_erase";
  static constexpr Arity arity{2};
  static NDArray compose(Inputs in, const Params&) {
    ArrayList list(in[0]);
    for (std::int64_t i = list.position(list_index(in[1]), list.length()); i + 1 < list.length(); ++i)
      list.set(i, list[i + 1]);
    list.drop_last();
    return list.handle();
  }
};

struct ListScatter : GivesList {
  static constexpr std::string_view name = "list_scatter";
  static constexpr Arity arity{3};
  static NDArray compose(Inputs in, const Params&) {
    ArrayList list(in[0]);
    const std::vector<std::int64_t> indices = list_indices(in[1]);
    if (in[2].rank() == 0 || in[2].shape()[0] != std::ssize(indices))
      refuse("there are {} indices for an array of {}", indices.size(), in[2].shape());
    for (std::int64_t i = 0; i < std::ssize(indices); ++i) list.set(list.position(indices[i], longest_list), in[2](i));
    return list.handle();
  }
};

struct ListSplit : GivesList {
  static constexpr std::string_view name = "list_split";
  static constexpr Arity arity{1, 2};
  struct Params {
    int axis = 0;
    void fields(Fields& field) { field("axis", axis); }
  };
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray& x = in[0];
    const int axis = normalize_axis(p.axis, x.rank());
    const std::int64_t whole = x.shape()[axis];
    ArrayList list;
    std::int64_t done = 0;
    const auto add = [&](std::int64_t size) {
      if (size < 0 || size > whole - done) refuse("a part of {} does not fit the {} that are left", size, whole - done);
      const NDArray part = narrow(x, axis, std::exchange(done, done + size), size);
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
};

struct ListGet : ReadsList {
  static constexpr std::string_view name = "list_get";
  static constexpr Arity arity{2};
  static Shape shape(Inputs, const Params& p) { return p.element_shape(); }
  static NDArray compose(Inputs in, const Params& p) { return list_element(ArrayList(in[0]), list_index(in[1]), p); }
};

struct ListStack : ReadsList {
  static constexpr std::string_view name = "list_stack";
  static constexpr Arity arity{1, 2};
  static Shape shape(Inputs, const Params& p) {
    if (!p.shape) return Shape::unknown();
    const int rank = p.shape->rank(), axis = normalize_axis(p.axis, rank + 1);
    return joined(joined(sub_shape(*p.shape, 0, axis), {unknown_size}), sub_shape(*p.shape, axis, rank));
  }
  static NDArray compose(Inputs in, const Params& p) {
    const std::vector<NDArray> elements = list_elements(in, p);
    return elements.empty() ? join_of_nothing(shape(in, p), p.dtype) : stack(elements, p.axis);
  }
};

struct ListConcat : ReadsList {
  static constexpr std::string_view name = "list_concat";
  static Shape shape(Inputs, const Params& p) {
    Shape shape = p.element_shape();
    if (p.shape) shape[normalize_axis(p.axis, shape.rank())] = unknown_size;
    return shape;
  }
  static NDArray compose(Inputs in, const Params& p) {
    const std::vector<NDArray> elements = list_elements(in, p);
    return elements.empty() ? join_of_nothing(shape(in, p), p.dtype) : concat(elements, p.axis);
  }
};

using ListOps =
    OpList<ListLength, ListSet, ListInsert, ListErase, ListScatter, ListSplit, ListGet, ListStack, ListConcat>;

inline ReadsList::Params reading(const ArraySpec& element, int axis = 0) {
  return {element.dtype, element.shape.rank() < 0 ? std::nullopt : std::optional(element.shape), axis};
}

// An index is one integer, and a negative one counts from the end.

inline NDArray list_length(const NDArray& list) { return apply<ListLength>(list); }

/// An index past the end makes the list grow.
inline NDArray list_set(const NDArray& list, Operand index, const NDArray& x) { return apply<ListSet>(list, index, x); }

inline NDArray list_append(const NDArray& list, const NDArray& x) { return list_set(list, list_length(list), x); }

inline NDArray list_insert(const NDArray& list, Operand index, const NDArray& x) {
  return apply<ListInsert>(list, index, x);
}

inline NDArray list_erase(const NDArray& list, Operand index) { return apply<ListErase>(list, index); }

/// Sets element `indices[i]` to `x(i)`.
inline NDArray list_scatter(const NDArray& list, const NDArray& indices, const NDArray& x) {
  return apply<ListScatter>(list, indices, x);
}

/// The slices of `x` along an axis, without that axis.
inline NDArray list_unstack(const NDArray& x, int axis = 0) { return apply_with<ListSplit>({axis}, x); }

/// The parts of `x` of these sizes along an axis. A size of rank 0 repeats, and the last part may be shorter.
inline NDArray list_split(const NDArray& x, const NDArray& sizes, int axis = 0) {
  return apply_with<ListSplit>({axis}, x, sizes);
}

inline NDArray list_get(const NDArray& list, Operand index, const ArraySpec& element) {
  return apply_with<ListGet>(reading(element), list, index);
}

inline NDArray list_stack(const NDArray& list, const ArraySpec& element, int axis = 0) {
  return apply_with<ListStack>(reading(element, axis), list);
}

/// The elements at these indices, stacked.
inline NDArray list_gather(const NDArray& list, const NDArray& indices, const ArraySpec& element) {
  return apply_with<ListStack>(reading(element), list, indices);
}

inline NDArray list_concat(const NDArray& list, const ArraySpec& element, int axis = 0) {
  return apply_with<ListConcat>(reading(element, axis), list);
}

}  // namespace ndtape::detail::ops
