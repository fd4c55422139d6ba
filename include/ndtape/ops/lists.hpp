#pragma once

// Lists of arrays, as imported models have them. A list travels as a rank-0 int64 array that holds its length, with the
// elements attached to its storage. So it passes through control flow like any value, and a tape sees the elements
// themselves. A plain integer n is a list of n elements that are not set. No op changes a list; each gives a new one,
// in logarithmic time unless it moves or visits many elements.
//
// Copying such an array drops its elements, so a list in a graph must come from a node, never from a constant.

#include <cstdint>
#include <optional>
#include <vector>

#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/dispatch/op.hpp"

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

struct ListLength : GivesList {
  static constexpr std::string_view name = "list_length";
  static NDArray compose(Inputs in, const Params&);
};

struct ListSet : GivesList {
  static constexpr std::string_view name = "list_set";
  static constexpr Arity arity{3};
  static NDArray compose(Inputs in, const Params&);
};

struct ListInsert : GivesList {
  static constexpr std::string_view name = "list_insert";
  static constexpr Arity arity{3};
  static NDArray compose(Inputs in, const Params&);
};

struct ListErase : GivesList {
  static constexpr std::string_view name = "list_erase";
  static constexpr Arity arity{2};
  static NDArray compose(Inputs in, const Params&);
};

struct ListScatter : GivesList {
  static constexpr std::string_view name = "list_scatter";
  static constexpr Arity arity{3};
  static NDArray compose(Inputs in, const Params&);
};

struct ListSplit : GivesList {
  static constexpr std::string_view name = "list_split";
  static constexpr Arity arity{1, 2};
  struct Params {
    int axis = 0;
    void fields(Fields& field) { field("axis", axis); }
  };
  static NDArray compose(Inputs in, const Params& p);
};

struct ListGet : ReadsList {
  static constexpr std::string_view name = "list_get";
  static constexpr Arity arity{2};
  static Shape shape(Inputs, const Params& p) { return p.element_shape(); }
  static NDArray compose(Inputs in, const Params& p);
};

struct ListStack : ReadsList {
  static constexpr std::string_view name = "list_stack";
  static constexpr Arity arity{1, 2};
  static Shape shape(Inputs in, const Params& p);
  static NDArray compose(Inputs in, const Params& p);
};

struct ListConcat : ReadsList {
  static constexpr std::string_view name = "list_concat";
  static Shape shape(Inputs in, const Params& p);
  static NDArray compose(Inputs in, const Params& p);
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
