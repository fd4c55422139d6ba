#pragma once

// A Jacobian is a vmap of one pass over unit directions: of forward mode for its columns, or of a tape's backward pass
// for its rows.

#include <algorithm>
#include <vector>

#include "ndtape/autodiff/batching.hpp"
#include "ndtape/autodiff/transforms.hpp"
#include "ndtape/ops/random.hpp"

namespace ndtape::detail {

/// The tangent of `y`, or zeros for an undefined one.
inline NDArray or_zeros(const NDArray& tangent, const NDArray& y) {
  return tangent.defined() ? tangent : zeros(y.shape(), is_inexact(y.dtype()) ? y.dtype() : DType::float64);
}

/// Takes back a function's writes to older arrays, and so its draws, before it is called again. It does so with ops,
/// which older interceptors can follow.
class Rewind final : public Interceptor {
 public:
  Rewind() { attach(); }

  void undo() {
    const Beneath beneath(*this);
    for (std::int32_t i = 0; i < written_.size(); ++i) written_.at(i).first.assign(written_.at(i).second);
  }

 private:
  void before_write(const NDArray& x, bool) override {
    if (!listening() || made_.contains(storage(x)) || written_.contains(x) || storage(x).read_only) return;
    const NDArray whole = whole_storage(x);
    written_.add(x, {whole, set_aside(whole, *this)});
  }

  NewStorages made_;
  ValueTable<std::pair<NDArray, NDArray>> written_;
};

class Jacobians {
 public:
  Jacobians(std::string_view caller, ArraysFunction f, const Arrays& x, const JacobianOptions& options)
      : caller_(caller), f_(f), x_(x), options_(options) {
    if (options.chunk < 0) fail(caller, "chunk is {}, and must be 0 or more", options.chunk);
    for (std::size_t i = 0; i < x.size(); ++i) {
      require_data(caller, x[i], fmt::format("argument {}", i));
      require_real(x[i]);
      if (is_inexact(x[i].dtype())) variables_.push_back(x[i]);
    }
    if (variables_.empty()) fail(caller, "no argument is floating or complex, so there is nothing to differentiate");
    // It is made on first use, and would then pass for the function's own.
    random::default_generator();
  }

  Derived run() {
    Rewind rewind;
    if (options_.mode != Mode::forward || elements_of(variables_) == 0) {
      Taped taped(caller_, f_, x_, true);
      require_real(taped.value);
      const std::int64_t columns = elements_of(variables_), rows = taped.value.size();
      if (options_.mode == Mode::reverse || rows <= columns || columns == 0) {
        rewind.detach();
        return by_rows(taped);
      }
    }
    return by_columns(rewind);
  }

 private:
  static std::int64_t elements_of(const Arrays& arrays) {
    std::int64_t count = 0;
    for (const NDArray& x : arrays) count += x.size();
    return count;
  }

  void require_real(const NDArray& x) const {
    if (is_complex(x.dtype()))
      fail(caller_, "a complex function has no single Jacobian; pass real and imaginary parts, or use vjp or jvp");
  }

  /// `pass` of each unit direction among the elements of `spaces`, stacked.
  Arrays over_directions(const Arrays& spaces, ArraysFunction pass) const {
    constexpr std::int64_t most_bytes = 128 << 20;
    const std::int64_t total = elements_of(spaces);
    std::int64_t chunk = options_.chunk > 0 ? options_.chunk : std::max<std::int64_t>(most_bytes / 32 / total, 1);
    std::vector<Arrays> parts;
    for (std::int64_t done = 0; done < total;) {
      const std::int64_t count = std::min(chunk, total - done);
      Arrays units;
      for (std::int64_t offset = done; const NDArray& x : spaces) {
        const DType dtype = is_inexact(x.dtype()) ? x.dtype() : DType::float64;
        units.push_back(reshape(eye(count, {x.size(), offset, dtype}), joined({count}, x.shape())));
        offset -= x.size();
      }
      try {
        Examples examples{count, true, options_.chunk > 0 ? 0 : std::size_t{most_bytes}};
        const Arrays results = map_examples(examples, pass, units, std::vector(units.size(), true));
        parts.resize(results.size());
        for (std::size_t i = 0; i < results.size(); ++i) parts[i].push_back(results[i]);
        done += count;
      } catch (const Examples::TooMany&) {
        chunk = (count + 3) / 4;
      }
    }
    Arrays results;
    for (const Arrays& part : parts) results.push_back(part.size() == 1 ? part[0] : concat(part));
    return results;
  }

  /// `next(x)` gives the Jacobian of each floating argument in turn, with its elements in order.
  template <class Next> Derived assembled(const NDArray& y, const Next& next) const {
    Derived derived{y, {}};
    for (const NDArray& x : x_) {
      NDArray& jacobian = derived.derivative.emplace_back();
      if (!is_inexact(x.dtype())) continue;
      jacobian = reshape(ops::in_dtype(next(x), x.dtype()), joined(y.shape(), x.shape()));
      if (!jacobian.is_contiguous() || jacobian.size() != whole_storage(jacobian).size()) jacobian = jacobian.copy();
    }
    return derived;
  }

  Derived by_rows(Taped& taped) const {
    const Tape::Pause done = taped.tape.pause();
    const NDArray& y = taped.value;
    if (y.size() == 0) return assembled(y, [](const NDArray& x) { return zeros({0}, x.dtype()); });
    const Arrays rows =
        over_directions({y}, [&](const Arrays& unit) { return taped.tape.gradient(y, taped.x.watched(), unit[0]); });
    auto next = rows.begin();
    return assembled(y, [&](const NDArray&) { return *next++; });
  }

  Derived by_columns(Rewind& rewind) const {
    NDArray y;
    const auto one = [&](const Arrays& at) { return Arrays{call_for_one(caller_, f_, at)}; };
    const NDArray columns = over_directions(variables_, [&](const Arrays& units) {
      rewind.undo();
      Arrays tangents;
      auto unit = units.begin();
      for (const NDArray& x : x_) tangents.push_back(is_inexact(x.dtype()) ? *unit++ : NDArray());
      const auto [values, slopes] = push_forward(caller_, one, x_, tangents);
      require_real(y = values[0]);
      return Arrays{or_zeros(slopes[0], y)};
    })[0];
    std::int64_t end = 0;
    return assembled(y, [&](const NDArray& x) {
      end += x.size();
      return moveaxis(columns(range(end - x.size(), end)), 0, -1);
    });
  }

  std::string_view caller_;
  ArraysFunction f_;
  const Arrays& x_;
  JacobianOptions options_;
  Arrays variables_;
};

}  // namespace ndtape::detail
