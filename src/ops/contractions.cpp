#include "ndtape/ops/contractions.hpp"

#include <bitset>
#include <string>

#include "backends/linalg.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

/// A letter is its own label. The axes that an ellipsis stands for are labelled from `last_unnamed` down.
constexpr int last_unnamed = 128 + max_rank;
using LabelSet = std::bitset<last_unnamed + 1>;
using LabelSizes = std::array<int64_t, last_unnamed + 1>;

LabelSet set_of(const Ints& labels) {
  LabelSet set;
  for (const int64_t label : labels) set.set(label);
  return set;
}

/// The labels of one term, whose ellipsis stands for so many axes as make its rank `rank`, or else for `unnamed`.
Ints read_term(std::string_view term, std::optional<int> rank, int unnamed) {
  const std::size_t dots = term.find("...");
  const int64_t letters = std::ssize(term) - (dots == std::string_view::npos ? 0 : 3);
  if (letters > max_rank) refuse("a term has more than {} letters", max_rank);
  if (rank && (dots == std::string_view::npos ? letters != *rank : letters > *rank))
    refuse("the term {:?} does not fit an array of rank {}", term, *rank);
  Ints labels;
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t left = rank ? *rank - letters : unnamed; left > 0; --left) labels.push_back(last_unnamed + 1 - left);
      i += 2;
    } else if ((term[i] >= 'a' && term[i] <= 'z') || (term[i] >= 'A' && term[i] <= 'Z')) {
      labels.push_back(term[i]);
    } else {
      refuse("the term {:?} may hold only letters and one \"...\"", term);
    }
  }
  return labels;
}

struct Subscripts {
  Subscripts(std::string text, Inputs in) {
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    std::string_view terms = std::string_view(text).substr(0, arrow);
    if (const auto count = std::ranges::count(terms, ',') + 1; count != in.size())
      refuse("the subscripts have {} terms, and there are {} arrays", count, in.size());
    sizes.fill(1);
    for (int i = 0; i < in.size(); ++i) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(terms.size(), term.size() + 1));
      measure(inputs.emplace_back(read_term(term, in[i].rank(), 0)), in[i].shape(), i);
    }
    const auto unnamed = static_cast<int>(std::count_if(uses.begin() + 128, uses.end(), [](int n) { return n > 0; }));
    output = read_term(arrow == std::string::npos ? implied_output() : text.substr(arrow + 2), none, unnamed);
    for (const int64_t label : output) {
      if (uses[label] == 0 || std::ranges::count(output, label) > 1)
        refuse("the output's {} must stand once there, and in an input", static_cast<char>(label));
    }
  }

  std::string implied_output() const {
    std::string term = "...";
    for (char letter = 'A'; letter <= 'z'; ++letter) term.append(uses[letter] == 1 ? 1 : 0, letter);
    return term;
  }

  void measure(const Ints& labels, const Shape& shape, int input) {
    for (int axis = 0; axis < labels.rank(); ++axis) {
      const int64_t label = labels[axis], size = shape[axis];
      const auto first = static_cast<int>(std::ranges::find(labels, label) - labels.begin());
      int64_t& known = sizes[label];
      if (!sizes_agree(size, shape[first]) || (size != 1 && known != 1 && !sizes_agree(size, known))) {
        refuse("axis {} of array {}, of shape {}, does not fit the other axes labelled {}", axis, input, shape,
               label < 128 ? std::string(1, static_cast<char>(label)) : "...");
      }
      if (known == 1 || (known == unknown_size && size != 1)) known = size;
      ++uses[label];
    }
  }

  std::vector<Ints> inputs;
  Ints output;
  LabelSizes sizes{};
  std::array<int, last_unnamed + 1> uses{};
};

struct Labelled {
  int axis_of(int64_t label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }

  /// Takes diagonals until no label repeats, and drops the axes that only broadcast.
  void simplify(const LabelSizes& sizes) {
    for (int axis = 0; axis < labels.rank();) {
      const int64_t label = labels[axis];
      if (const int first = axis_of(label); first != axis) {
        array = diagonal(array, {0, first, axis});
        labels = joined(without_axis(without_axis(labels, axis), first), {label});
        axis = first;
      } else {
        ++axis;
      }
    }
    for (int axis = labels.rank() - 1; axis >= 0; --axis) {
      if (array.shape()[axis] == sizes[labels[axis]]) continue;
      array = squeeze(array, axis);
      labels = without_axis(labels, axis);
    }
  }

  Ints among(const LabelSet& set) const {
    Ints chosen;
    for (const int64_t label : labels) {
      if (set[label]) chosen.push_back(label);
    }
    return chosen;
  }
  Ints axes_of(Ints chosen) const {
    for (int64_t& label : chosen) label = axis_of(label);
    return chosen;
  }
  void keep_only(const LabelSet& needed) {
    if (among(~needed).empty()) return;
    array = in_dtype(sum(array, axes_of(among(~needed))), array.dtype());
    labels = among(needed);
  }

  NDArray array;
  Ints labels;
};

Shape sizes_of(Ints labels, const LabelSizes& sizes) {
  for (int64_t& label : labels) label = sizes[label];
  return labels;
}

Labelled contract(Labelled a, Labelled b, const LabelSet& needed, const LabelSizes& sizes) {
  const LabelSet shared = set_of(a.labels) & set_of(b.labels);
  a.keep_only(needed | shared);
  b.keep_only(needed | shared);
  const Ints batch = a.among(shared & needed), summed = a.among(shared & ~needed);
  const Ints left = a.among(~shared), right = b.among(~shared), labels = joined(joined(batch, left), right);
  const auto matrices = [&](const Labelled& x, const Ints& rows, const Ints& columns) {
    const Shape shape{element_count(sizes_of(rows, sizes)), element_count(sizes_of(columns, sizes))};
    return reshape(permute(x.array, x.axes_of(joined(joined(batch, rows), columns))),
                   joined(sizes_of(batch, sizes), shape));
  };
  const NDArray x = matrices(a, left, summed), y = matrices(b, summed, right);
  return {reshape(summed.empty() ? x * y : matmul(x, y), sizes_of(labels, sizes)), labels};
}

struct Contraction : Definition {
  static constexpr Arity arity{2};
  static constexpr Kinds accepts = numbers;
};

struct Einsum : Contraction {
  static constexpr std::string_view name = "einsum";
  static constexpr Arity arity{1, 64};
  struct Params {
    std::string subscripts;
    void fields(Fields& field) { field.required("subscripts", subscripts); }
  };
  static Shape shape(Inputs in, const Params& p) {
    const Subscripts s(p.subscripts, in);
    return sizes_of(s.output, s.sizes);
  }
  /// The labels that the output has, or any operand but two.
  static LabelSet needed_beside(const std::vector<LabelSet>& sets, const Subscripts& s, std::size_t i, std::size_t j) {
    LabelSet needed = set_of(s.output);
    for (std::size_t other = 0; other < sets.size(); ++other)
      needed |= other == i || other == j ? LabelSet() : sets[other];
    return needed;
  }
  static NDArray compose(Inputs in, const Params& p) {
    const Subscripts s(p.subscripts, in);
    std::vector<Labelled> left;
    for (int i = 0; i < in.size(); ++i) left.emplace_back(Labelled{in[i], s.inputs[i]}).simplify(s.sizes);
    while (left.size() > 1) {
      std::vector<LabelSet> sets;
      for (const Labelled& x : left) sets.push_back(set_of(x.labels));
      std::tuple<double, std::size_t, std::size_t> best{INFINITY, 0, 1};
      for (std::size_t j = 1; j < left.size(); ++j) {
        for (std::size_t i = 0; i < j; ++i) {
          const LabelSet kept = (sets[i] | sets[j]) & needed_beside(sets, s, i, j);
          double size = 1;
          for (int label = 0; label <= last_unnamed; ++label)
            size *= kept[label] ? static_cast<double>(s.sizes[label]) : 1;
          best = std::min(best, {size - static_cast<double>(left[i].array.size() + left[j].array.size()), i, j});
        }
      }
      const auto [growth, i, j] = best;
      left[i] = contract(left[i], left[j], needed_beside(sets, s, i, j), s.sizes);
      left.erase(left.begin() + static_cast<std::ptrdiff_t>(j));
    }
    left[0].keep_only(set_of(s.output));
    const NDArray y = permute(left[0].array, left[0].axes_of(s.output));
    return shares_storage(y, in[0]) ? y.copy() : y.contiguous();
  }
};

struct Tensordot : Contraction {
  static constexpr std::string_view name = "tensordot";
  struct Params {
    Ints axes_of_a, axes_of_b;
    void fields(Fields& field) {
      field.required("axes_of_a", axes_of_a);
      field.required("axes_of_b", axes_of_b);
    }
  };
  static Ints other_axes(const NDArray& x, const Ints& axes) {
    const AxisSet summed(axes, x.rank());
    Ints others;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!summed.contains(axis)) others.push_back(axis);
    }
    return others;
  }
  static Shape sizes(const NDArray& x, Ints axes) {
    for (int64_t& axis : axes) axis = x.shape()[normalize_axis(axis, x.rank())];
    return axes;
  }
  static Shape shape(Inputs in, const Params& p) {
    agreed_shape("summed axes", sizes(in[0], p.axes_of_a), "summed axes", sizes(in[1], p.axes_of_b));
    return joined(sizes(in[0], other_axes(in[0], p.axes_of_a)), sizes(in[1], other_axes(in[1], p.axes_of_b)));
  }
  static NDArray compose(Inputs in, const Params& p) {
    const auto matrix = [](const NDArray& x, const Ints& rows, const Ints& columns) {
      return reshape(permute(x, joined(rows, columns)),
                     {element_count(sizes(x, rows)), element_count(sizes(x, columns))});
    };
    return reshape(matmul(matrix(in[0], other_axes(in[0], p.axes_of_a), p.axes_of_a),
                          matrix(in[1], p.axes_of_b, other_axes(in[1], p.axes_of_b))),
                   shape(in, p));
  }
};

struct Outer : Contraction {
  static constexpr std::string_view name = "outer";
  static Shape shape(Inputs in, const Params&) { return {in[0].size(), in[1].size()}; }
  static NDArray compose(Inputs in, const Params&) { return expand_dims(flatten(in[0]), 1) * flatten(in[1]); }
};

struct Cross : Contraction {
  static constexpr std::string_view name = "cross";
  using Params = CrossParams;
  static int from_end(Inputs in, const Params& p) {
    if (p.axis >= 0 && in[0].rank() != in[1].rank()) refuse("the ranks differ, so count the axis from the end");
    return normalize_axis(p.axis, in[0].rank()) - in[0].rank();
  }
  static Shape shape(Inputs in, const Params& p) {
    const int axis = from_end(in, p);
    if (!sizes_agree(in[0].shape()[axis], 3) || !sizes_agree(in[1].shape()[axis], 3))
      refuse("{} and {} must have size 3 along axis {}", in[0].shape(), in[1].shape(), p.axis);
    return broadcast_shapes(in[0].shape(), in[1].shape());
  }
  /// An operand as a slope. What is not finite does not count in a vector whose upstream gradient is 0.
  static NDArray slope(const NDArray& x, const NDArray& g, const Params& p) {
    return where(isfinite(x) | any(g, p.axis, {.keepdims = true}), conjugated(x), 0);
  }
  static NDArray gradient(const NDArray& g, Input<1> b, const Params& p) { return cross(slope(b, g, p), g, p.axis); }
  static NDArray gradient1(const NDArray& g, Input<0> a, const Params& p) { return cross(g, slope(a, g, p), p.axis); }
};

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_contraction_ops(OpTable& table) {
  add_family(table, OpList<Einsum, Tensordot, Outer, Cross>{});
  reference::add_cross(table);
}

NDArray einsum(std::string_view subscripts, const std::vector<NDArray>& operands) {
  const Einsum::Params params{std::string(subscripts)};
  return dispatch(op_of<Einsum>(), operands_of(operands), &params);
}

NDArray tensordot(const NDArray& a, const NDArray& b, const Ints& axes_of_a, const Ints& axes_of_b) {
  return apply_with<Tensordot>({axes_of_a, axes_of_b}, a, b);
}

NDArray outer(const NDArray& a, const NDArray& b) { return detail::apply<Outer>(a, b); }
NDArray cross(const NDArray& a, const NDArray& b, int axis) { return apply_with<Cross>({axis}, a, b); }

}  // namespace ndtape
