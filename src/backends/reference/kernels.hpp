#pragma once

#include <complex>
#include <string_view>
#include <type_traits>

#include "runtime/registry.hpp"
#include "runtime/runs.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail::reference {

/// Registers `kernel(T{}, call)`, a lambda that captures nothing, for each of the types.
template <class... T, class F> void add_kernel(const OpTable& table, std::string_view op, Types<T...>, F) {
  (table.add_kernel(op, Backend::reference, dtype_of<T>, [](const KernelCall& call) { F{}(T{}, call); }), ...);
}

/// Registers one kernel for all of the types.
template <class... T> void add_untyped_kernel(const OpTable& table, std::string_view op, Types<T...>, Kernel kernel) {
  for (const DType dtype : {dtype_of<T>...}) table.add_kernel(op, Backend::reference, dtype, kernel);
}

/// Registers the function of one element, or of two, as an element-wise op's kernel.
template <class TypeSet, class F> void add_map(const OpTable& table, std::string_view op, TypeSet types, F) {
  add_kernel(table, op, types, []<class T>(T, const KernelCall& call) {
    if constexpr (std::is_invocable_v<F, T>) {
      map_elements<T>(call, F{});
    } else {
      map_elements<T, T>(call, F{});
    }
  });
}

/// The type in which sums and products of T are taken: more precise for floats, and wrapping for integers.
template <class T> struct Widened {
  using Type = std::conditional_t<std::is_integral_v<T>, std::uint64_t,
                                  std::conditional_t<std::is_same_v<T, float>, double, long double>>;
};
template <class T> struct Widened<std::complex<T>> {
  using Type = std::complex<typename Widened<T>::Type>;
};
template <class T> using Wide = typename Widened<T>::Type;

/// The type of a complex number's parts, or T itself.
template <class T> struct Parts {
  using Type = T;
};
template <class T> struct Parts<std::complex<T>> {
  using Type = T;
};
template <class T> using Real = typename Parts<T>::Type;

template <class T> bool is_nan(T x) { return x != x; }  // NOLINT(misc-redundant-expression)

void add_arithmetic(const OpTable& table);
void add_chain_rule(const OpTable& table);
void add_logic(const OpTable& table);
void add_functions(const OpTable& table);
void add_creation(const OpTable& table);
void add_movement(const OpTable& table);
void add_mean_square(const OpTable& table);
void add_put_extreme(const OpTable& table);
void add_reductions(const OpTable& table);
void add_statistics(const OpTable& table);
void add_products(const OpTable& table);
void add_random(const OpTable& table);
void add_checks(const OpTable& table);
void add_linear_scan(const OpTable& table);
void add_sorting(const OpTable& table);
void add_special_functions(const OpTable& table);
void add_fourier(const OpTable& table);
void add_cross(const OpTable& table);
void add_linalg(const OpTable& table);
void add_convolution(const OpTable& table);
void add_pooling(const OpTable& table);
void add_resampling(const OpTable& table);
void add_normalize(const OpTable& table);
void add_attention(const OpTable& table);
void add_softmax_loss(const OpTable& table);

}  // namespace ndtape::detail::reference
