// Lists become ONNX's sequences.

#include "exchange/onnx_export/rules.hpp"

namespace ndtape::detail::exporting {
namespace {

using L = const Lowering&;

NDArray index_from(L c, int input) { return reshape(c.model.cast(c[input], DType::int64), {}); }

NDArray length_of(Model& model, const NDArray& list) {
  if (!model.type_of(list).is_sequence) return reshape(model.cast(list, DType::int64), {});
  return model.add_node("SequenceLength", {list}, {{{{}, DType::int64}}})[0];
}

/// `element` only says what to fill in for those that are not set.
NDArray sequence_from(Model& model, std::string_view type, const Arrays& inputs, const ArraySpec& element,
                      Attributes attributes = {}) {
  return model.add_node(type, inputs, {{element, true}}, std::move(attributes))[0];
}

/// For an op that reads a list.
NDArray read_sequence(L c) {
  return as_sequence(c.model, c[0], {c.has("shape") ? c.ints("shape") : Shape::unknown(), c.attrs.get<DType>("dtype")});
}

NDArray with_element(Model& model, const NDArray& list, const NDArray& index, const NDArray& x) {
  const NDArray sequence = as_sequence(model, list, x), length = length_of(model, sequence);
  const NDArray place = where(index < 0, index + length, index);
  const auto erased = [&] { return Arrays{sequence_from(model, "SequenceErase", {sequence, place}, x)}; };
  const auto grown = [&] {
    const auto is_short = [&](const Arrays& s) { return Arrays{length_of(model, s[0]) < place}; };
    const auto longer = [&](const Arrays& s) {
      return Arrays{sequence_from(model, "SequenceInsert", {s[0], zeros_like(x)}, x)};
    };
    return emit_while(model, is_short, longer, {sequence});
  };
  return sequence_from(model, "SequenceInsert", {emit_if(model, place < length, erased, grown)[0], x, place}, x);
}

Lowered scattered(L c) {
  const NDArray indices = c.model.cast(c[1], DType::int64), count = size_along(indices, 0);
  const auto goes_on = [&](const Arrays& s) { return Arrays{s[0] < count}; };
  const auto next = [&](const Arrays& s) {
    return Arrays{s[0] + 1, with_element(c.model, s[1], take(indices, s[0], 0), take(c[2], s[0], 0))};
  };
  return emit_while(c.model, goes_on, next, {scalar(int64_t{0}), c[0]})[1];
}

Lowered stacked(L c) {
  const NDArray whole = c.model.add_node("ConcatFromSequence", {read_sequence(c)}, {{c.results[0]}},
                                         {{"axis", c.integer("axis")}, {"new_axis", 1}})[0];
  return c.in.size() == 1 ? whole : take(whole, c[1], static_cast<int>(c.integer("axis")));
}

}  // namespace

NDArray as_sequence(Model& model, const NDArray& list, const ArraySpec& element) {
  if (model.type_of(list).is_sequence) return list;
  const NDArray empty = sequence_from(model, "SequenceEmpty", {}, element, {{"dtype", code_of(element.dtype)}});
  const NDArray length = length_of(model, list);
  if (is_known(length) && length.item<int64_t>() == 0) return empty;
  // An element that is not set reads as zeros if its shape is known. Otherwise this one fits nothing that reads it.
  const NDArray unset = broadcast_to(zeros({}, element.dtype), is_concrete(element.shape) ? element.shape : Shape{0});
  const auto is_short = [&](const Arrays& s) { return Arrays{length_of(model, s[0]) < length}; };
  const auto longer = [&](const Arrays& s) {
    return Arrays{sequence_from(model, "SequenceInsert", {s[0], unset}, element)};
  };
  return emit_while(model, is_short, longer, {empty})[0];
}

Rules list_rules() {
  return {
      {"list_concat",
       [](L c) -> Lowered {
         return c.model.add_node("ConcatFromSequence", {read_sequence(c)}, {{c.results[0]}},
                                 {{"axis", c.integer("axis")}});
       }},
      {"list_erase",
       [](L c) -> Lowered {
         if (!c.model.type_of(c[0]).is_sequence) return length_of(c.model, c[0]) - 1;
         return c.model.add_node("SequenceErase", {c[0], index_from(c, 1)}, {c.model.type_of(c[0])});
       }},
      {"list_get",
       [](L c) -> Lowered {
         return c.model.add_node("SequenceAt", {read_sequence(c), index_from(c, 1)}, {{c.results[0]}});
       }},
      {"list_insert",
       [](L c) -> Lowered {
         return sequence_from(c.model, "SequenceInsert", {as_sequence(c.model, c[0], c[2]), c[2], index_from(c, 1)},
                              c[2]);
       }},
      {"list_length", [](L c) -> Lowered { return length_of(c.model, c[0]); }},
      {"list_scatter", scattered},
      {"list_set", [](L c) -> Lowered { return with_element(c.model, c[0], index_from(c, 1), c[2]); }},
      {"list_split",
       [](L c) -> Lowered {
         const NDArray sizes = c.in.size() > 1 ? c.model.cast(c[1], DType::int64) : NDArray();
         return sequence_from(c.model, "SplitToSequence", {c[0], sizes}, {Shape::unknown(), c[0].dtype()},
                              {{"axis", c.integer("axis")}, {"keepdims", sizes.defined() ? 1 : 0}});
       }},
      {"list_stack", stacked},
  };
}

}  // namespace ndtape::detail::exporting
