// A TensorArray's elements travel with its flow value, and its handle carries only what is known of them.

#include "ndtape/ops/lists.hpp"

#include "exchange/builder.hpp"
#include "exchange/tensorflow/mappings.hpp"
#include "exchange/tensorflow/value.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

using namespace ops;

/// All that either description tells. Where they differ, the first holds.
Shape sharpened(Shape shape, const Shape& other) {
  if (shape.rank() < 0) return other;
  for (int axis = 0; axis < shape.rank() && shape.rank() == other.rank(); ++axis) {
    if (shape[axis] == unknown_size) shape[axis] = other[axis];
  }
  return shape;
}

Shape shape_attribute(Node& node, std::string_view name) {
  return node.attrs.has(name) ? node.attrs.shape(name) : Shape::unknown();
}

/// The element shape in an input, in which -1 is unknown.
Shape element_shape(const Node& node, int input, const Values& in) {
  if (node[input].rank() != 1) return Shape::unknown();
  if (!is_known(in[input].array) || node[input].size() > max_rank) return of_rank(node[input].size());
  Shape shape = in[input].array.to_vector<int64_t>();
  for (int64_t& size : shape) size = std::max(size, unknown_size);
  return shape;
}

Shape slice_shape(const NDArray& x) { return x.rank() < 1 ? Shape::unknown() : without_axis(x.shape(), 0); }

const ListFacts& facts_of(const Node& node, const Values& in, int input = 0) {
  if (!node.has(input) || !in[input].list) refuse("input {} is no list", input);
  return in[input].list.value();  // NOLINT(bugprone-unchecked-optional-access)
}

Value list_of(const NDArray& list, ListFacts facts, const Shape& sliced = Shape::unknown()) {
  facts.sliced = sliced;
  facts.is_new = false;
  return {list, false, {}, facts};
}

/// The elements of the list in input `list`, which a node reads as `dtype`.
ArraySpec elements(Node& node, const Values& in, int list, std::string_view dtype,
                   const Shape& stated = Shape::unknown()) {
  const ListFacts& facts = facts_of(node, in, list);
  return {sharpened(sharpened(facts.sliced, facts.element.shape), stated),
          dtype_attribute(node.attrs, dtype, facts.element.dtype)};
}

/// Indices that may not count from the end, nor pass it unless the list grows.
NDArray within(const NDArray& list, const NDArray& indices, bool grows) {
  const NDArray fits = grows ? indices >= 0 : logical_and(indices >= 0, indices < list_length(list));
  return provided(fits, "an index is out of range for its list", indices);
}

NDArray length_of(const NDArray& list) { return list_length(list).astype(DType::int32); }

NDArray empty_list(const NDArray& beside) { return sum(zeros_like(shape_of(beside))); }

Values concatenated(const NDArray& list, const ArraySpec& element) {
  if (element.shape.rank() == 0) refuse("scalars cannot be concatenated");
  return {{list_concat(list, element)}};
}

Values new_tensor_array(Node& node, const Values&) {
  node.attrs.ignore({"clear_after_read", "identical_element_shapes", "tensor_array_name"});
  const ListFacts facts{{shape_attribute(node, "element_shape"), dtype_attribute(node.attrs, "dtype")},
                        Shape::unknown(),
                        node.attrs.flag("dynamic_size", false)};
  ListFacts unwritten = facts;
  unwritten.is_new = true;
  return {{scalar(true), false, {}, facts}, {list_length(node[0]), false, {}, unwritten}};
}

Values tensor_array_scatter(Node& node, const Values& in) {
  const ListFacts& facts = facts_of(node, in);
  const NDArray list = list_scatter(node[3], within(node[3], node[1], facts.grows), node[2]);
  return {list_of(list, facts, facts_of(node, in, 3).is_new ? slice_shape(node[2]) : Shape::unknown())};
}

Values tensor_array_concat(Node& node, const Values& in) {
  node.attrs.ignore({"element_shape_except0"});
  if (node.outputs > 1) unsupported("its output of lengths");
  return concatenated(node[1], elements(node, in, 1, "dtype"));
}

ListFacts new_facts(Node& node, const Values& in, int shape_input) {
  return {{element_shape(node, shape_input, in), dtype_attribute(node.attrs, "element_dtype")}};
}

Values list_set_item(Node& node, const Values& in) {
  node.attrs.ignore({"element_dtype"});
  const NDArray index = within(node[0], node[1], node.attrs.flag("resize_if_index_out_of_bounds", false));
  return {list_of(list_set(node[0], index, node[2]), facts_of(node, in))};
}

Values list_stack_all(Node& node, const Values& in) {
  const int64_t count = node.attrs.integer("num_elements", -1);
  const NDArray stacked = list_stack(node[0], elements(node, in, 0, "element_dtype", element_shape(node, 1, in)));
  return {{count < 0
               ? stacked
               : provided(list_length(node[0]) == count, "the list does not have num_elements elements", stacked)}};
}

struct ListEntry {
  std::string_view op_type;
  ListMapping mapping;
};

constexpr ListEntry list_entries[] = {
    {"TensorArrayV3", new_tensor_array},
    {"TensorArrayWriteV3",
     [](Node& n, const Values& in) -> Values {
       return {list_of(list_set(n[3], within(n[3], n[1], facts_of(n, in).grows), n[2]), facts_of(n, in))};
     }},
    {"TensorArrayReadV3",
     [](Node& n, const Values& in) -> Values {
       return {{list_get(n[2], within(n[2], n[1], true), elements(n, in, 2, "dtype"))}};
     }},
    {"TensorArrayScatterV3", tensor_array_scatter},
    {"TensorArrayGatherV3",
     [](Node& n, const Values& in) -> Values {
       return {{list_gather(n[2], within(n[2], n[1], true),
                            elements(n, in, 2, "dtype", shape_attribute(n, "element_shape")))}};
     }},
    {"TensorArraySplitV3",
     [](Node& n, const Values& in) -> Values { return {list_of(list_split(n[1], n[2]), facts_of(n, in))}; }},
    {"TensorArrayConcatV3", tensor_array_concat},
    {"TensorArraySizeV3", [](Node& n, const Values&) -> Values { return {{length_of(n[1])}}; }},
    {"TensorArrayCloseV3", [](Node&, const Values&) -> Values { return {{scalar(true)}}; }},
    {"TensorListReserve",
     [](Node& n, const Values& in) -> Values { return {list_of(list_length(n[1]), new_facts(n, in, 0))}; }},
    {"EmptyTensorList",
     [](Node& n, const Values& in) -> Values { return {list_of(empty_list(n[0]), new_facts(n, in, 0))}; }},
    {"TensorListFromTensor",
     [](Node& n, const Values& in) -> Values {
       return {list_of(list_unstack(n[0]), new_facts(n, in, 1), slice_shape(n[0]))};
     }},
    {"TensorListSplit",
     [](Node& n, const Values& in) -> Values { return {list_of(list_split(n[0], n[2]), new_facts(n, in, 1))}; }},
    {"TensorListGetItem",
     [](Node& n, const Values& in) -> Values {
       return {
           {list_get(n[0], within(n[0], n[1], true), elements(n, in, 0, "element_dtype", element_shape(n, 2, in)))}};
     }},
    {"TensorListSetItem", list_set_item},
    {"TensorListPushBack",
     [](Node& n, const Values& in) -> Values {
       n.attrs.ignore({"element_dtype"});
       return {list_of(list_append(n[0], n[1]), facts_of(n, in))};
     }},
    {"TensorListPopBack",
     [](Node& n, const Values& in) -> Values {
       return {list_of(list_erase(n[0], -1), facts_of(n, in)),
               {list_get(n[0], -1, elements(n, in, 0, "element_dtype", element_shape(n, 1, in)))}};
     }},
    {"TensorListStack", list_stack_all},
    {"TensorListGather",
     [](Node& n, const Values& in) -> Values {
       return {
           {list_gather(n[0], within(n[0], n[1], true), elements(n, in, 0, "element_dtype", element_shape(n, 2, in)))}};
     }},
    {"TensorListScatterIntoExistingList",
     [](Node& n, const Values& in) -> Values {
       n.attrs.ignore({"element_dtype"});
       return {list_of(list_scatter(n[0], within(n[0], n[2], true), n[1]), facts_of(n, in))};
     }},
    {"TensorListConcatV2",
     [](Node& n, const Values& in) -> Values {
       if (n.outputs > 1) unsupported("its output of lengths");
       return concatenated(n[0], elements(n, in, 0, "element_dtype"));
     }},
    {"TensorListLength", [](Node& n, const Values&) -> Values { return {{length_of(n[0])}}; }},
};

}  // namespace

ListMapping find_list_mapping(std::string_view op_type) {
  const auto* found = std::ranges::find(list_entries, op_type, &ListEntry::op_type);
  return found != std::end(list_entries) ? found->mapping : nullptr;
}

}  // namespace ndtape::detail::importing::tensorflow
