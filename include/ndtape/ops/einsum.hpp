#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/products.hpp"
#include "ndtape/ops/shape_rules.hpp"
#include "ndtape/ops/sizes.hpp"
#include "ndtape/ops/sums.hpp"

namespace ndtape {

namespace detail::ops {

/// A letter is its own label. The axes that an ellipsis stands for are labelled from `last_unnamed` down.
inline constexpr int last_unnamed = 128 + max_rank;
using LabelSet = std::bitset<last_unnamed + 1>;
using LabelSizes = std::array<std::int64_t, last_unnamed + 1>;

inline LabelSet label_set(const Ints& labels) {
  LabelSet set;
  for (const std::int64_t label : labels) nth(set, label) = true;
  return set;
}

/// The labels of one term, whose ellipsis stands for so many axes as make its rank `rank`, or else for `unnamed`.
inline Ints read_term(std::string_view term, std::optional<int> rank, int unnamed) {
  const std::size_t dots = term.find("...");
  const std::int64_t letters = std::ssize(term) - (dots == std::string_view::npos ? 0 : 3);
  if (letters > max_rank) refuse("a term has more than {} letters", max_rank);
  if (rank && (dots == std::string_view::npos ? letters != *rank : letters > *rank))
    refuse("the term {:?} does not fit an array of rank {}", term, *rank);
  Ints labels;
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (std::int64_t left = rank ? *rank - letters : unnamed; left > 0; --left)
        labels.push_back(last_unnamed + 1 - left);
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
    for (const std::int64_t label : output) {
      if (nth(uses, label) == 0 || std::ranges::count(output, label) > 1)
        refuse("the output's {} must stand once there, and in an input", static_cast<char>(label));
    }
  }

  std::string implied_output() const {
    std::string term = "...";
    for (char letter = 'A'; letter <= 'z'; ++letter)
      term.append(nth(uses, static_cast<unsigned char>(letter)) == 1 ? 1 : 0, letter);
    return term;
  }

  void measure(const Ints& labels, const Shape& shape, int input) {
    for (int axis = 0; axis < labels.rank(); ++axis) {
      const std::int64_t label = labels[axis], size = shape[axis];
      const auto first = static_cast<int>(std::ranges::find(labels, label) - labels.begin());
      std::int64_t& known = nth(sizes, label);
      if (!sizes_agree(size, shape[first]) || (size != 1 && known != 1 && !sizes_agree(size, known))) {
        refuse("axis {} of array {}, of shape {}, does not fit the other axes labelled {}", axis, input, shape,
               label < 128 ? std::string(1, static_cast<char>(label)) : "...");
      }
      if (known == 1 || (known == unknown_size && size != 1)) known = size;
      ++nth(uses, label);
    }
  }

  std::vector<Ints> inputs;
  Ints output;
  LabelSizes sizes{};
  std::array<int, last_unnamed + 1> uses{};
};

struct Labelled {
  int axis_of(std::int64_t label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }

  /// Takes diagonals until no label repeats, and drops the axes that only broadcast.
  void simplify(const LabelSizes& sizes) {
    for (int axis = 0; axis < labels.rank();) {
      const std::int64_t label = labels[axis];
      if (const int first = axis_of(label); first != axis) {
        array = diagonal(array, {0, first, axis});
        labels = joined(without_axis(without_axis(labels, axis), first), {label});
        axis = first;
      } else {
        ++axis;
      }
    }
    for (int axis = labels.rank() - 1; axis >= 0; --axis) {
      if (array.shape()[axis] == nth(sizes, labels[axis])) continue;
      array = squeeze(array, axis);
      labels = without_axis(labels, axis);
    }
  }

  Ints among(const LabelSet& set) const {
    Ints chosen;
    for (const std::int64_t label : labels) {
      if (nth(set, label)) chosen.push_back(label);
    }
    return chosen;
  }
  Ints axes_of(Ints chosen) const {
    for (std::int64_t& label : chosen) label = axis_of(label);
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

inline Shape label_sizes(Ints labels, const LabelSizes& sizes) {
  for (std::int64_t& label : labels) label = nth(sizes, label);
  return labels;
}

inline Labelled contract_pair(Labelled a, Labelled b, const LabelSet& needed, const LabelSizes& sizes) {
  const LabelSet shared = label_set(a.labels) & label_set(b.labels);
  a.keep_only(needed | shared);
  b.keep_only(needed | shared);
  const Ints batch = a.among(shared & needed), summed = a.among(shared & ~needed);
  const Ints left = a.among(~shared), right = b.among(~shared), labels = joined(joined(batch, left), right);
  const auto matrices = [&](const Labelled& x, const Ints& rows, const Ints& columns) {
    const Shape shape{element_count(label_sizes(rows, sizes)), element_count(label_sizes(columns, sizes))};
    return reshape(permute(x.array, x.axes_of(joined(joined(batch, rows), columns))),
                   joined(label_sizes(batch, sizes), shape));
  };
  const NDArray x = matrices(a, left, summed), y = matrices(b, summed, right);
  return {reshape(summed.empty() ? x * y : matmul(x, y), label_sizes(labels, sizes)), labels};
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
    return label_sizes(s.output, s.sizes);
  }
  /// The labels that the output has, or any operand but two.
  static LabelSet needed_beside(const std::vector<LabelSet>& sets, const Subscripts& s, std::size_t i, std::size_t j) {
    LabelSet needed = label_set(s.output);
    for (std::size_t other = 0; other < sets.size(); ++other)
      needed |= other == i || other == j ? LabelSet() : sets[other];
    return needed;
  }
  static NDArray compose(Inputs in, const Params& p) {
    const Subscripts s(p.subscripts, in);
    std::vector<Labelled> left;
    for (int i = 0; i < in.size(); ++i) left.emplace_back(Labelled{in[i], nth(s.inputs, i)}).simplify(s.sizes);
    while (left.size() > 1) {
      std::vector<LabelSet> sets;
      for (const Labelled& x : left) sets.push_back(label_set(x.labels));
      std::tuple<double, std::size_t, std::size_t> best{INFINITY, 0, 1};
      for (std::size_t j = 1; j < left.size(); ++j) {
        for (std::size_t i = 0; i < j; ++i) {
          const LabelSet kept = (sets[i] | sets[j]) & needed_beside(sets, s, i, j);
          double size = 1;
          for (int label = 0; label <= last_unnamed; ++label)
            size *= nth(kept, label) ? static_cast<double>(nth(s.sizes, label)) : 1;
          best = std::min(best, {size - static_cast<double>(left[i].array.size() + left[j].array.size()), i, j});
        }
      }
      const auto [growth, i, j] = best;
      left[i] = contract_pair(left[i], left[j], needed_beside(sets, s, i, j), s.sizes);
      left.erase(left.begin() + static_cast<std::ptrdiff_t>(j));
    }
    left[0].keep_only(label_set(s.output));
    const NDArray y = permute(left[0].array, left[0].axes_of(s.output));
    return shares_storage(y, in[0]) ? y.copy() : y.contiguous();
  }
};

using EinsumOps = OpList<Einsum>;

}  // namespace detail::ops

/// Einstein summation with NumPy's subscripts, such as "...ij,jk->...ik". It contracts the cheapest pair first.
inline NDArray einsum(std::string_view subscripts, const std::vector<NDArray>& operands) {
  const detail::ops::Einsum::Params params{std::string(subscripts)};
  return detail::dispatch(detail::op_of<detail::ops::Einsum>(), detail::operands_of(operands), &params);
}
template <class... More>
  requires(std::is_base_of_v<NDArray, More> && ...)
NDArray einsum(std::string_view subscripts, const std::derived_from<NDArray> auto& first, const More&... more) {
  return einsum(subscripts, std::vector<NDArray>{first, more...});
}

}  // namespace ndtape
