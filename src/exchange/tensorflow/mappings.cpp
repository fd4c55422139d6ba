#include "exchange/tensorflow/mappings.hpp"

#include <unordered_map>

#include "exchange/builder.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail::importing::tensorflow {
namespace {

constexpr int64_t small_size = 128;

struct Row {
  Mapping mapping = nullptr;
  bool stays_small = false;
};

Row find_row(std::string_view op_type) {
  static const auto table = [] {
    std::unordered_map<std::string_view, Row> rows;
    const auto add = [&](std::initializer_list<Entries> families, bool stays_small) {
      for (const Entries family : families) {
        for (const Entry& entry : family) rows.emplace(entry.op_type, Row{entry.mapping, stays_small});
      }
    };
    add({elementwise_mappings(), shape_mappings(), reduction_mappings()}, true);
    add({creation_mappings(), indexing_mappings(), network_mappings(), window_mappings(), matrix_mappings(),
         image_mappings(), special_mappings()},
        false);
    return rows;
  }();
  const auto found = table.find(op_type);
  return found != table.end() ? found->second : Row();
}

}  // namespace

Mapping find_mapping(std::string_view op_type) { return find_row(op_type).mapping; }

bool is_small(const NDArray& x) {
  // An empty array can have axes of any length, which a reduction or a broadcast would fill.
  int64_t elements = 1;
  for (const int64_t size : x.shape())
    elements = std::min(elements * std::clamp<int64_t>(size, 1, small_size + 1), small_size + 1);
  return elements <= small_size;
}

bool folds(std::string_view op_type, const Arrays& inputs) {
  if (op_type == "Range" || op_type == "Fill") {
    return std::ranges::all_of(inputs, [](const NDArray& x) {
      return is_integer(x.dtype()) && x.size() == 1 && std::abs(x.item<double>()) <= max_rank;
    });
  }
  int64_t elements = 0;
  for (const NDArray& x : inputs) elements += std::max<int64_t>(x.size(), 1);
  return find_row(op_type).stays_small && elements <= small_size;
}

Shape of_rank(int64_t rank) {
  return rank < 0 || rank > max_rank ? Shape::unknown() : Shape::filled(static_cast<int>(rank), unknown_size);
}

Shape shape_in(const Node& node, int input) {
  if (!is_known(node[input])) return of_rank(node[input].rank() == 1 ? node[input].size() : -1);
  return ops::checked_shape(node.ints(input));
}

void expect(Node& node, std::vector<ArraySpec> outputs) {
  node.outputs = static_cast<int>(outputs.size());
  node.expected = std::move(outputs);
}

void wait_for_run(Node& node, std::vector<ArraySpec> outputs) {
  expect(node, std::move(outputs));
  for (int i = 0; i < std::ssize(node.inputs); ++i) node.known(i);
}

DType index_type(Node& node, std::string_view name, DType fallback) {
  const DType dtype = dtype_attribute(node.attrs, name, fallback);
  if (!is_integer(dtype)) refuse("{} is {}, and must be an integer type", name, dtype);
  return dtype;
}

int require_rank(const NDArray& x, int least, int most) {
  const int rank = Node::rank(x);
  if (rank < least || rank > most)
    refuse("an input has shape {}, and needs {} {} axes", x.shape(), rank < least ? "at least" : "at most",
           rank < least ? least : most);
  return rank;
}

NDArray pick(const NDArray& x, const NDArray& indices, int axis) {
  ops::require_indices(indices);
  return ops::take_at(x, {&indices, 1}, {.axis = axis, .wrap = false});
}

}  // namespace ndtape::detail::importing::tensorflow

void ndtape::detail::add_tensorflow_ops(OpTable& table) {
  using namespace importing;
  table.add(make_deferred_op<tensorflow::find_mapping>(tensorflow::deferred_op));
}
