#include "backends/matmul_loop.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/quantized.hpp"

namespace ndtape::detail::reference {
namespace {

template <class Def> void in_ops(const KernelCall& call) {
  ops::compute_with_ops(
      call, [&](Inputs in) { return Arrays{Def::in_ops(ops::arrays_of(in), params<typename Def::Params>(call))}; });
}

}  // namespace

void add_products(const OpTable& table) {
  add_untyped_kernel(table, ops::ByteMatMul::name, float_types, [](const KernelCall& call) {
    ops::compute_with_ops(call, [](Inputs in) { return Arrays{ops::ByteMatMul::in_ops(in[0], in[1])}; });
  });
  const Types<std::int8_t, std::uint8_t> byte_types;
  add_untyped_kernel(table, ops::QuantizedMatMul::name, byte_types, in_ops<ops::QuantizedMatMul>);
  add_untyped_kernel(table, ops::QuantizedConv::name, byte_types, in_ops<ops::QuantizedConv>);
  add_untyped_kernel(table, ops::RequantizedConv::name, byte_types, in_ops<ops::RequantizedConv>);
  add_untyped_kernel(table, ops::PackedLinear::name, float_types, in_ops<ops::PackedLinear>);
  add_kernel(table, "matmul", number_types, []<class T>(T, const KernelCall& call) {
    const MatmulLoop p(call.input(0), call.input(1));
    p.batch.for_each([&](const auto& at) {
      constexpr auto item = static_cast<std::int64_t>(sizeof(T));
      const auto element = [&](int input, std::int64_t offset) {
        return static_cast<Wide<T>>(
            call.input(input).data<const T>()[at[input + 1] / item + offset]);  // NOLINT(bugprone-signed-char-misuse)
      };
      T* c = &element_at<T>(call.output().bytes(), at[0]);
      for (std::int64_t i = 0; i < p.m; ++i) {
        for (std::int64_t j = 0; j < p.n; ++j) {
          Wide<T> total{};
          for (std::int64_t l = 0; l < p.k; ++l) {
            total += element(0, i * p.a.row + l * p.a.column) * element(1, l * p.b.row + j * p.b.column);
          }
          c[i * p.n + j] = static_cast<T>(total);
        }
      }
    });
  });
}

}  // namespace ndtape::detail::reference
