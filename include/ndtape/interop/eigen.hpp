#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include <Eigen/Core>

#include "ndtape/check/check_derivative.hpp"
#include "ndtape/interop/exported.hpp"

namespace ndtape {
namespace detail {

template <class T, int Rank>
using EigenPlain = Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, Rank == 1 ? 1 : Eigen::Dynamic>;
using EigenStrides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
template <class T, int Rank>
using EigenView = Eigen::Map<std::conditional_t<std::is_const_v<T>, const EigenPlain<T, Rank>, EigenPlain<T, Rank>>,
                             Eigen::Unaligned, EigenStrides>;

/// For `check_derivative`: dense, sparse and diagonal matrices, arrays and expressions. A vector type has rank 1.
template <EigenObject M> struct PlainValues<M> {
  using Scalar = typename M::Scalar;

  static NDArray to_array(const M& m) {
    Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> rows;
    if constexpr (requires { m.toDense(); }) {
      rows = m.toDense();
    } else {
      rows = m;
    }
    const Shape shape = M::IsVectorAtCompileTime ? Shape{rows.size()} : Shape{rows.rows(), rows.cols()};
    return from_elements(rows.data(), shape, dtype_of<Scalar>);
  }

  static typename M::PlainObject from_array(const NDArray& x, const M& like) {
    typename M::PlainObject m = like;
    const auto* next = x.data<const Scalar>();
    for (Eigen::Index i = 0; i < m.rows(); ++i) {
      for (Eigen::Index j = 0; j < m.cols(); ++j) m(i, j) = *next++;
    }
    return m;
  }
};

}  // namespace detail

/// An Eigen::Map of an array in any layout: a matrix, or for rank 1 a column vector. It keeps the memory alive.
template <class T, int Rank> class EigenMap : public detail::EigenView<T, Rank> {
  using Base = detail::EigenView<T, Rank>;

 public:
  explicit EigenMap(const NDArray& x) : EigenMap(checked(x)) {}
  EigenMap(const EigenMap&) = default;
  /// As with any Eigen::Map, assignment writes elements.
  EigenMap& operator=(const EigenMap& other) {
    Base::operator=(other);
    return *this;
  }
  using Base::operator=;

 private:
  static detail::Exported checked(const NDArray& x) {
    detail::Exported memory = detail::export_as<T>("to_eigen", x);
    if (x.rank() != Rank) detail::fail("to_eigen", "an array of shape {} does not have rank {}", x.shape(), Rank);
    return memory;
  }

  explicit EigenMap(detail::Exported x)
      : Base(x.view.data<T>(), x.view.shape[0], Rank == 1 ? 1 : x.view.shape[-1],
             detail::EigenStrides(x.view.strides[-1], x.view.strides[0])),
        storage_(std::move(x.storage)) {}

  detail::StorageRef storage_;
};

/// A map of an array of dtype T and this rank. Ask for `const T` to only read.
template <detail::Element T, int Rank = 2>
  requires(Rank == 1 || Rank == 2)
EigenMap<T, Rank> to_eigen(const NDArray& x) {
  return EigenMap<T, Rank>(x);
}

/// An array over an Eigen matrix, array, block or map, of rank 1 for a vector type and read-only for a const one.
/// It takes over a temporary. Anything else must outlive it and keep its size.
template <class Dense>
  requires requires(Dense m) { m.derived(); }
NDArray from_eigen(Dense&& m) {
  using Given = std::remove_reference_t<Dense>;
  static_assert((Given::Flags & Eigen::DirectAccessBit) != 0, "an expression has no memory; call eval() on it");
  const auto over = [](auto& x, auto release) {
    return detail::on_behalf_of("from_eigen", [&] {
      if constexpr (Given::IsVectorAtCompileTime) {
        return borrow(x.data(), {x.size()}, Strides{x.innerStride()}, std::move(release));
      } else {
        return borrow(x.data(), {x.rows(), x.cols()}, Strides{x.rowStride(), x.colStride()}, std::move(release));
      }
    });
  };
  if constexpr (std::is_lvalue_reference_v<Dense>) {
    return over(m.derived(), [](const void*) {});
  } else {
    // `eval()` gives a const temporary, whose copy is ours to write to.
    auto kept = std::make_unique<std::remove_const_t<Given>>(std::forward<Dense>(m));
    auto& x = *kept;
    return over(x, [kept = std::move(kept)](const void*) {});
  }
}

}  // namespace ndtape
