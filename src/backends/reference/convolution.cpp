#include "backends/convolution.hpp"

#include <vector>

#include "backends/reference/kernels.hpp"

namespace ndtape::detail::reference {
namespace {

using std::int64_t;

/// Which of the input, the weight and the output a kernel computes from the other two.
enum Side : std::uint8_t { input_side, weight_side, output_side };

template <class T> void convolve(const KernelCall& call, Side result, Side first, Side second) {
  std::array<Shape, 3> shapes;
  shapes[result] = call.output().shape;
  shapes[first] = call.input(0).shape;
  shapes[second] = call.input(1).shape;
  const ConvolutionSizes s(params<ConvolveParams>(call), shapes[input_side], shapes[weight_side], shapes[output_side]);
  const Dense<T> a(call, 0), b(call, 1);
  std::vector<Wide<T>> sums(call.output().size);
  for (int64_t window = 0; window < s.windows.count(); ++window) {
    for (int64_t term = 0; term < s.terms; ++term) {
      const int64_t cell = s.windows.cell(window, term % s.windows.taps()), channel = term / s.windows.taps();
      for (int64_t part = 0; cell >= 0 && part < s.parts(); ++part) {
        for (int64_t out = 0; out < s.outputs; ++out) {
          const int64_t at[] = {s.input_of(part) + channel * s.windows.cells() + cell,
                                s.weights_of(part) + out * s.terms + term,
                                s.output_of(part) + out * s.windows.count() + window};
          sums[at[result]] += Wide<T>{a[at[first]]} * b[at[second]];
        }
      }
    }
  }
  if (call.num_inputs() == 3) {
    const Dense<T> bias(call, 2);
    for (int64_t i = 0; i < std::ssize(sums); ++i) sums[i] += bias[i / s.windows.count() % shapes[output_side][1]];
  }
  std::transform(sums.begin(), sums.end(), call.output().data<T>(), [](Wide<T> sum) { return static_cast<T>(sum); });
}

}  // namespace

void add_convolution(const OpTable& table) {
  add_kernel(table, "convolve", float_types,
             []<class T>(T, const KernelCall& call) { convolve<T>(call, output_side, input_side, weight_side); });
  add_kernel(table, "convolve_transposed", float_types,
             []<class T>(T, const KernelCall& call) { convolve<T>(call, input_side, output_side, weight_side); });
  add_kernel(table, "convolve_weights", float_types,
             []<class T>(T, const KernelCall& call) { convolve<T>(call, weight_side, input_side, output_side); });
}

}  // namespace ndtape::detail::reference
