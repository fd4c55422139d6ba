// If, Loop and Scan, and the sequences and optionals that pass through them.

#include "ndtape/graph/control_flow.hpp"

#include <algorithm>

#include "exchange/onnx/importer.hpp"
#include "exchange/onnx/mappings.hpp"
#include "exchange/onnx/twins.hpp"
#include "ndtape/graph/scan.hpp"
#include "ndtape/ops/lists.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

bool is_given(const Step& step, std::size_t input) {
  return input < step.inputs.size() && step.inputs[input].array.defined();
}

const Value& given_input(const Step& step, std::size_t input) {
  if (!is_given(step, input)) refuse("input {} is missing", input);
  return step.inputs[input];
}

const NDArray& tensor_of(const Value& value) {
  if (value.element || !value.array.defined()) refuse("a sequence or an empty optional stands where a tensor must");
  return value.array;
}

const NDArray& tensor_input(const Step& step, std::size_t input) { return tensor_of(given_input(step, input)); }

const ArraySpec& element_of(const Value& value) {
  if (!value.element) refuse("a tensor stands where a sequence must");
  return *value.element;
}

/// A sequence's elements may differ in shape.
Value sequence_of(NDArray list, DType dtype) { return {std::move(list), ArraySpec(Shape::unknown(), dtype)}; }

NDArray empty_list(Importer& importer) { return importer.builder().deferred(zeros({}, DType::int64)); }

void require_same_kind(const Value& a, const Value& b) {
  if (!a.array.defined() || !b.array.defined()) unsupported("an empty optional that only a run can tell");
  if (a.element.has_value() != b.element.has_value() || (a.element && element_of(a).dtype != element_of(b).dtype))
    refuse("a value is a tensor in one place and a sequence in another, or a sequence of another dtype");
}

Values map_if(Importer& importer, Step& step) {
  const Body* bodies[] = {&Importer::subgraph(step, "then_branch"), &Importer::subgraph(step, "else_branch")};
  const NDArray& predicate = tensor_input(step, 0);
  if (is_known(predicate)) return importer.call(step, *bodies[predicate.item<bool>() ? 0 : 1], {});
  Values kinds;
  TwinLanes lanes;
  const auto branch = [&](int which) {
    const Values results = lanes.spread(importer.call(step, *bodies[which], {}));
    if (which == 0) kinds = results;
    Arrays arrays;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (i < kinds.size()) require_same_kind(kinds[i], results[i]);
      arrays.push_back(results[i].array);
    }
    return arrays;
  };
  return lanes.settled([&] {
    Values results;
    for (const NDArray& x : cond(
             predicate, [&] { return branch(0); }, [&] { return branch(1); }))
      results.push_back({x, kinds[results.size()].element});
    return results;
  });
}

/// Given the round's number and the carried values, gives their successors and then the tensors to gather.
using Round = FunctionRef<Values(const NDArray&, const Values&)>;

/// Gives the last carried values, and then a sequence for each gathered tensor. There are at most `rounds`, if that
/// is defined, and if `conditional` only while the first carried value is true.
Values repeat_rounds(Importer& importer, const NDArray& rounds, bool conditional, Values carried, int64_t gathered,
                     Round round) {
  const std::size_t count = carried.size(), total = count + static_cast<std::size_t>(gathered);
  Arrays first{empty_list(importer)};
  for (const Value& value : carried) {
    require_same_kind(value, value);
    first.push_back(value.array);
  }
  first.resize(1 + total, first[0]);
  Values results = carried;
  results.resize(total);
  const auto goes_on = [&](const Arrays& state) {
    if (!rounds.defined()) return state[1];
    return conditional ? logical_and(state[0] < rounds, state[1]) : state[0] < rounds;
  };
  const auto body = [&](const Arrays& state) {
    for (std::size_t i = 0; i < count; ++i) carried[i] = {state[1 + i], carried[i].element};
    const Values made = round(state[0], carried);
    Arrays next{state[0] + 1};
    for (std::size_t i = 0; i < total; ++i) {
      i < count ? require_same_kind(carried[i], made[i]) : void(results[i].element = ArraySpec(tensor_of(made[i])));
      next.push_back(i < count ? made[i].array : ops::list_append(state[1 + i], made[i].array));
    }
    return next;
  };
  const Arrays last = while_loop(goes_on, body, first);
  for (std::size_t i = 0; i < total; ++i) results[i] = {last[1 + i], results[i].element};
  return results;
}

Value stacked(const Value& list, int axis = 0) { return {ops::list_stack(list.array, element_of(list), axis)}; }

/// `x` with its elements, and its twin's, in other places.
Value rearranged(const Value& x, FunctionRef<NDArray(const NDArray&)> rearrange) {
  return {.array = rearrange(tensor_of(x)), .twin = x.twin.defined() ? rearrange(x.twin) : NDArray()};
}

Arrays tensors_of(const Values& values) {
  Arrays arrays;
  for (const Value& x : values) arrays.push_back(tensor_of(x));
  return arrays;
}

Values values_of(std::span<const NDArray> arrays) {
  Values values;
  for (const NDArray& x : arrays) values.push_back({x});
  return values;
}

/// A scan node, whose body is `round` on the carried tensors and an entry of each input.
Values scan_tensors(Importer& importer, const Values& carried, const Values& scanned,
                    FunctionRef<Values(const Values&)> round) {
  TwinLanes lanes, input_lanes;
  input_lanes.admit(scanned);
  Arrays inputs = tensors_of(input_lanes.spread(scanned));
  for (NDArray& x : inputs) x = importer.builder().deferred(x);
  const auto body = [&](std::span<const NDArray> given) {
    Values arguments = lanes.gathered(values_of(given.first(given.size() - inputs.size())));
    for (const Value& x : input_lanes.gathered(values_of(given.last(inputs.size())))) arguments.push_back(x);
    const Values made = round(arguments);
    if (made.size() < carried.size()) refuse("its body has too few outputs");
    return tensors_of(lanes.spread(made));
  };
  return lanes.settled([&] { return values_of(scan_lists(body, tensors_of(lanes.spread(carried)), inputs, {})); });
}

/// A Loop is a scan if it has a known number of rounds, never ends early, and carries tensors of fixed shapes.
std::optional<Values> loop_as_scan(Importer& importer, Step& step, const NDArray& rounds, const Values& carried) {
  constexpr int64_t most_rounds = 1 << 20;
  const auto is_fixed = [](const Value& x) {
    return !x.element && x.array.defined() && is_concrete(static_shape(x.array));
  };
  const auto is_true = [](const Value& x) { return !x.element && is_known(x.array) && x.array.item<bool>(); };
  if (!rounds.defined() || !is_known(rounds) || !std::ranges::all_of(carried, is_fixed) || !is_true(carried[0]))
    return std::nullopt;
  const auto count = rounds.item<int64_t>();
  if (count < 1 || count > most_rounds) return std::nullopt;
  struct IsNoScan {};
  try {
    const Values state(carried.begin() + 1, carried.end());
    return scan_tensors(importer, state, {Value{arange(count)}}, [&](Values given) {
      std::ranges::rotate(given, given.end() - 1);
      given.insert(given.begin() + 1, carried[0]);
      const Values made = importer.call(step, Importer::subgraph(step, "body"), given);
      if (made.size() < std::max<std::size_t>(carried.size(), 2) || (is_given(step, 1) && !is_true(made[0])))
        throw IsNoScan();
      for (std::size_t i = 1; i < carried.size(); ++i) {
        if (!is_fixed(made[i]) || ArraySpec(made[i].array) != ArraySpec(carried[i].array)) throw IsNoScan();
      }
      return Values(made.begin() + 1, made.end());
    });
  } catch (const IsNoScan&) {
    return std::nullopt;
  }
}

Values map_loop(Importer& importer, Step& step) {
  const Body& body = Importer::subgraph(step, "body");
  const NDArray rounds = is_given(step, 0) ? reshape(tensor_input(step, 0), {}) : NDArray();
  Values carried{{is_given(step, 1) ? reshape(tensor_input(step, 1), {}) : full({}, true)}};
  for (std::size_t i = 2; i < step.inputs.size(); ++i) carried.push_back(step.inputs[i]);
  if (std::optional<Values> results = loop_as_scan(importer, step, rounds, carried)) return std::move(*results);
  if (body.outputs.size() < carried.size()) refuse("its body has too few outputs");
  TwinLanes lanes;
  const auto round = [&](const NDArray& i, const Values& state) {
    Values arguments = lanes.gathered(state);
    arguments.insert(arguments.begin(), Value{i});
    Values made = importer.call(step, body, arguments);
    made[0] = {reshape(tensor_of(made[0]), {})};
    return lanes.spread(made);
  };
  const Values results = lanes.settled([&] {
    const Values state = lanes.spread(carried);
    const auto gathered = static_cast<int64_t>(lanes.width(body.outputs.size()) - state.size());
    Values all = repeat_rounds(importer, rounds, is_given(step, 1), state, gathered, round);
    for (std::size_t i = state.size(); i < all.size(); ++i) all[i] = stacked(all[i]);
    return all;
  });
  return {results.begin() + 1, results.end()};
}

/// Scan's settings, each with an entry for every scanned input or output, or else empty.
struct ScanLayout {
  std::vector<int64_t> input_axes, input_directions, output_axes, output_directions;
};

int setting_at(const std::vector<int64_t>& settings, std::size_t i) {
  if (settings.empty()) return 0;
  if (i >= settings.size() || settings[i] < -max_rank || settings[i] > max_rank)
    refuse("its axes and directions do not fit its inputs and outputs");
  return static_cast<int>(settings[i]);
}

/// Runs `round` on the carried values and one element of each sequence. A sequence that ends early is an error.
Values over_sequences(Importer& importer, const Values& carried, const Values& sequences, int64_t gathered,
                      FunctionRef<Values(const Values&)> round) {
  NDArray rounds;
  for (const Value& list : sequences) {
    if (!list.element) continue;
    const NDArray length = ops::list_length(list.array);
    rounds = rounds.defined() ? maximum(rounds, length) : length;
  }
  if (!rounds.defined()) refuse("it has nothing to go through");
  return repeat_rounds(importer, rounds, false, carried, gathered, [&](const NDArray& i, Values arguments) {
    for (const Value& x : sequences) {
      Values element{x.element ? Value{ops::list_get(x.array, i, *x.element)} : x};
      if (x.element) add_refusing_twins(importer.builder(), "sequence", {x}, element);
      arguments.push_back(element[0]);
    }
    return round(arguments);
  });
}

/// Scans all of `inputs` but the first `states`.
Values scan_over(Importer& importer, const Values& inputs, std::size_t states, const ScanLayout& layout,
                 FunctionRef<Values(const Values&)> round) {
  Values scanned;
  for (std::size_t i = states; i < inputs.size(); ++i) {
    const int axis = setting_at(layout.input_axes, i - states);
    scanned.push_back(rearranged(inputs[i], [&](const NDArray& given) {
      const NDArray x = importer.builder().deferred(given), moved = axis == 0 ? x : moveaxis(x, axis, 0);
      return setting_at(layout.input_directions, i - states) != 0 ? flip(moved, 0) : moved;
    }));
  }
  Values results =
      scan_tensors(importer, {inputs.begin(), inputs.begin() + static_cast<int64_t>(states)}, scanned, round);
  for (std::size_t i = states; i < results.size(); ++i) {
    const int axis = setting_at(layout.output_axes, i - states);
    results[i] = rearranged(results[i], [&](const NDArray& y) {
      const NDArray ordered = setting_at(layout.output_directions, i - states) != 0 ? flip(y, 0) : y;
      return axis == 0 ? ordered : moveaxis(ordered, 0, axis);
    });
  }
  return results;
}

Values map_scan(Importer& importer, Step& step) {
  const Body& body = Importer::subgraph(step, "body");
  const bool batched = step.scope.opset < 9;
  Attributes& attrs = step.attrs;
  const ScanLayout layout =
      batched ? ScanLayout{{}, attrs.integers("directions", {}), {}, {}}
              : ScanLayout{attrs.integers("scan_input_axes", {}), attrs.integers("scan_input_directions", {}),
                           attrs.integers("scan_output_axes", {}), attrs.integers("scan_output_directions", {})};
  if (batched && is_given(step, 0)) unsupported("sequence_lens");
  const int64_t first = batched ? 1 : 0, scanned = attrs.small("num_scan_inputs");
  const int64_t states = std::ssize(step.inputs) - first - scanned;
  if (scanned < 1 || states < 0) refuse("num_scan_inputs is {}, for {} inputs", scanned, step.inputs.size());
  const auto one_sequence = [&](const Values& inputs) {
    return scan_over(importer, inputs, static_cast<std::size_t>(states), layout,
                     [&](const Values& arguments) { return importer.call(step, body, arguments); });
  };
  const Values inputs(step.inputs.begin() + first, step.inputs.end());
  return batched ? scan_over(importer, inputs, 0, {}, one_sequence) : one_sequence(inputs);
}

Values map_sequence_map(Importer& importer, Step& step) {
  const Body& body = Importer::subgraph(step, "body");
  // The twins of the body's results are carried out as one sum, so that differentiating the sequences is refused.
  bool has_twins = false;
  const auto round = [&](const Values& arguments) {
    Values made = importer.call(step, body, {arguments.begin() + 1, arguments.end()});
    NDArray total = arguments[0].array;
    for (const Value& y : made) {
      has_twins |= y.twin.defined();
      if (y.twin.defined()) total = total + sum(y.twin);
    }
    made.insert(made.begin(), Value{total});
    return made;
  };
  const Values all = over_sequences(importer, {Value{zeros({})}}, step.inputs, std::ssize(body.outputs), round);
  Values results;
  for (const Value& list : std::span(all).subspan(1)) {
    Value& result = results.emplace_back(sequence_of(list.array, element_of(list).dtype));
    if (has_twins && is_integer(element_of(list).dtype)) result.twin = all[0].array;
  }
  return results;
}

/// For an op that puts tensors into a sequence or takes them out, which twins do not follow.
template <StructuredMapping Map> Values refusing_twins(Importer& importer, Step& step) {
  Values results = Map(importer, step);
  add_refusing_twins(importer.builder(), step.node.op_type, step.inputs, results);
  return results;
}

Values map_sequence_at(Importer&, Step& step) {
  const Value& list = given_input(step, 0);
  return {{ops::list_get(list.array, tensor_input(step, 1), element_of(list))}};
}

Values map_sequence_construct(Importer& importer, Step& step) {
  NDArray list = empty_list(importer);
  for (const Value& x : step.inputs) list = ops::list_append(list, tensor_of(x));
  return {sequence_of(list, tensor_input(step, 0).dtype())};
}

Values map_sequence_insert(Importer&, Step& step) {
  const NDArray &list = given_input(step, 0).array, &x = tensor_input(step, 1);
  const DType dtype = element_of(step.inputs[0]).dtype;
  if (x.dtype() != dtype) refuse("a sequence of {} cannot take {}", dtype, x.dtype());
  return {sequence_of(is_given(step, 2) ? ops::list_insert(list, tensor_input(step, 2), x) : ops::list_append(list, x),
                      dtype)};
}

Values map_sequence_erase(Importer&, Step& step) {
  const Value& list = given_input(step, 0);
  const NDArray index = is_given(step, 1) ? tensor_input(step, 1) : full({}, -1);
  return {{ops::list_erase(list.array, index), element_of(list)}};
}

Values map_split_to_sequence(Importer& importer, Step& step) {
  const int axis = step.attrs.small("axis", 0);
  const bool keeps_axis = step.attrs.flag("keepdims", true);
  const NDArray x = importer.builder().deferred(tensor_input(step, 0));
  if (!is_given(step, 1) && !keeps_axis) return {sequence_of(ops::list_unstack(x, axis), x.dtype())};
  return {sequence_of(ops::list_split(x, is_given(step, 1) ? tensor_input(step, 1) : full({}, 1), axis), x.dtype())};
}

Values map_concat_from_sequence(Importer&, Step& step) {
  const int axis = step.attrs.small("axis");
  const Value& list = given_input(step, 0);
  if (step.attrs.flag("new_axis", false)) return {stacked(list, axis)};
  return {{ops::list_concat(list.array, element_of(list), axis)}};
}

Values passed_on(Importer&, Step& step) { return {step.inputs.empty() ? Value{} : step.inputs[0]}; }

}  // namespace

StructuredMapping find_structured_mapping(std::string_view op_type) {
  static constexpr std::pair<std::string_view, StructuredMapping> table[] = {
      {"ConcatFromSequence", refusing_twins<map_concat_from_sequence>},
      {"FlexAttention", map_flex_attention},
      {"Identity", passed_on},
      {"If", map_if},
      {"Loop", map_loop},
      {"Optional",
       [](Importer& importer, Step& step) {
         step.attrs.ignore({"type"});
         return passed_on(importer, step);
       }},
      {"OptionalGetElement", [](Importer&, Step& step) { return Values{given_input(step, 0)}; }},
      {"OptionalHasElement", [](Importer&, Step& step) { return Values{{full({}, is_given(step, 0))}}; }},
      {"Scan", map_scan},
      {"SequenceAt", refusing_twins<map_sequence_at>},
      {"SequenceConstruct", refusing_twins<map_sequence_construct>},
      {"SequenceEmpty",
       [](Importer& importer, Step& step) {
         return Values{sequence_of(empty_list(importer), dtype_of_code(step.attrs.integer("dtype", 1)))};
       }},
      {"SequenceErase", refusing_twins<map_sequence_erase>},
      {"SequenceInsert", refusing_twins<map_sequence_insert>},
      {"SequenceLength",
       [](Importer&, Step& step) {
         element_of(given_input(step, 0));
         return Values{{ops::list_length(step.inputs[0].array)}};
       }},
      {"SequenceMap", map_sequence_map},
      {"SplitToSequence", refusing_twins<map_split_to_sequence>},
  };
  const auto* found = std::ranges::find_if(table, [&](const auto& entry) { return entry.first == op_type; });
  return found != std::end(table) ? found->second : nullptr;
}

}  // namespace ndtape::detail::importing::onnx
