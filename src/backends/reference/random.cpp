#include "ndtape/ops/random.hpp"

#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/philox.hpp"
#include "backends/reference/kernels.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::reference {
namespace {

using Words = std::array<std::uint32_t, 4>;
__extension__ using Uint128 = unsigned __int128;

std::uint64_t long_word(const Words& words, std::size_t index) {
  return std::uint64_t{words[2 * index + 1]} << 32 | words[2 * index];
}

/// The blocks of random bits of one draw.
class Draw {
 public:
  explicit Draw(const KernelCall& call)
      : seed_(*call.input(0).data<std::uint64_t>()),
        draw_(call.input(0).data<std::uint64_t>()[call.input(0).strides[0]]) {}

  Words block(std::int64_t index) const { return philox(seed_, draw_, static_cast<std::uint64_t>(index)); }

  /// Fills `values` from `make(block)`, which gives an array of the next few.
  template <class T, class Make> void fill(T* values, std::int64_t count, const Make& make) const {
    constexpr auto each = static_cast<std::int64_t>(std::tuple_size_v<decltype(make(Words{}))>);
    parallel_for((count + each - 1) / each, 1 << 11, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const auto made = make(block(i));
        for (std::int64_t j = 0; j < std::min(each, count - i * each); ++j) values[i * each + j] = convert<T>(made[j]);
      }
    });
  }

 private:
  std::uint64_t seed_;
  std::uint64_t draw_;
};

/// Fractions in [0, 1) with this many bits each: two for a double, and otherwise four.
template <int Bits> auto fractions(const Words& words) {
  constexpr double unit = 1.0 / static_cast<double>(std::uint64_t{1} << Bits);
  std::array<double, (Bits > 32 ? 2 : 4)> result{};
  for (int i = 0; i < static_cast<int>(result.size()); ++i) {
    const std::uint64_t bits = Bits > 32 ? long_word(words, i % 2) : std::uint64_t{words[i]} << 32;
    result[i] = static_cast<double>(bits >> (64 - Bits)) * unit;
  }
  return result;
}

/// An integer below `range`, from all 128 bits, so that no range is visibly uneven.
std::uint64_t below(std::uint64_t range, const Words& words) {
  const Uint128 carry = Uint128{long_word(words, 0)} * range >> 64;
  return static_cast<std::uint64_t>((Uint128{long_word(words, 1)} * range + carry) >> 64);
}

template <class T> void uniform(const KernelCall& call) {
  constexpr int bits = std::is_same_v<T, double>    ? 53
                       : std::is_same_v<T, float>   ? 24
                       : std::is_same_v<T, Float16> ? 11
                                                    : 8;
  const auto& p = params<ops::RandomUniform::Params>(call);
  const double high = convert<double>(convert<T>(p.high));
  Draw(call).fill(call.output().data<T>(), call.output().size, [&](const Words& words) {
    auto values = fractions<bits>(words);
    for (double& value : values) {
      value = p.low + value * (p.high - p.low);
      // Rounding can reach the open end. The closed end lacks just that half step of the range.
      if (convert<double>(convert<T>(value)) >= high) value = p.low;
    }
    return values;
  });
}

/// Box and Muller's transform of each pair of fractions.
template <class T> void normal(const KernelCall& call) {
  constexpr int parts = ComplexNumber<T> ? 2 : 1;
  const auto& p = params<ops::RandomNormal::Params>(call);
  const double spread = p.stddev / std::sqrt(double{parts});
  Draw(call).fill(reinterpret_cast<Real<T>*>(call.output().data<T>()), call.output().size * parts,
                  [&](const Words& words) {
                    auto values = fractions < std::is_same_v<Real<T>, double> ? 53 : 32 > (words);
                    for (std::size_t i = 0; i < values.size(); i += 2) {
                      const double radius = spread * std::sqrt(-2 * std::log(1 - values[i])),
                                   angle = 2 * std::numbers::pi * values[i + 1];
                      values[i] = p.mean + radius * std::cos(angle);
                      values[i + 1] = (parts == 2 ? 0 : p.mean) + radius * std::sin(angle);
                    }
                    return values;
                  });
}

void permutation(const KernelCall& call) {
  const Draw draw(call);
  auto* values = call.output().data<std::int64_t>();
  std::iota(values, values + call.output().size, std::int64_t{0});
  for (std::int64_t i = 1; i < call.output().size; ++i) {
    std::swap(values[i], values[below(static_cast<std::uint64_t>(i) + 1, draw.block(i))]);
  }
}

}  // namespace

void add_random(const OpTable& table) {
  add_kernel(table, "random_uniform", float_types + half_types,
             []<class T>(T, const KernelCall& call) { uniform<T>(call); });
  add_kernel(table, "random_normal", inexact_types, []<class T>(T, const KernelCall& call) { normal<T>(call); });
  add_kernel(table, "random_integers", integer_types, []<class T>(T, const KernelCall& call) {
    const auto& p = params<ops::RandomIntegers::Params>(call);
    const auto low = static_cast<std::uint64_t>(p.low), range = static_cast<std::uint64_t>(p.high) - low;
    Draw(call).fill(call.output().data<T>(), call.output().size,
                    [&](const Words& words) { return std::array{low + below(range, words)}; });
  });
  add_kernel(table, "random_bernoulli", ordered_types, []<class T>(T, const KernelCall& call) {
    const double limit = params<ops::RandomBernoulli::Params>(call).probability * 0x1p32;
    Draw(call).fill(call.output().data<T>(), call.output().size, [&](const Words& words) {
      return std::array{words[0] < limit, words[1] < limit, words[2] < limit, words[3] < limit};
    });
  });
  add_untyped_kernel(table, "random_permutation", Types<std::int64_t>{}, permutation);
}

}  // namespace ndtape::detail::reference
