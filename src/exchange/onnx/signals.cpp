// Fourier transforms, their windows, counts of n-grams, and noise.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numbers>

#include "exchange/onnx/mappings.hpp"
#include "ndtape/ops/fft.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

/// A signal whose last axis holds a real part and perhaps an imaginary one, without that axis.
NDArray signal_of(const NDArray& x) {
  const int64_t parts = SourceNode::size(x, -1);
  if (parts != 1 && parts != 2) refuse("the last axis of a signal has size 1 or 2, not {}", parts);
  const NDArray wide = widened_half(x);
  return parts == 1 ? wide(ellipsis, 0) : complex(wide(ellipsis, 0), wide(ellipsis, 1));
}

NDArray parts_of(const NDArray& z, DType dtype) {
  return in_dtype(is_complex(z.dtype()) ? stack({real(z), imag(z)}, -1) : expand_dims(z, -1), dtype);
}

Arrays map_dft(SourceNode& n) {
  const bool inverse = n.attrs.flag("inverse", false), onesided = n.attrs.flag("onesided", false);
  const int listed = n.attrs.small("axis", n.version < 20 ? 1 : -2);
  expect_input_rank(n);
  const fft::Options options{n.has(1) ? std::optional(n.integer(1)) : none,
                             normalize_axis(n.has(2) ? n.small(2) : listed, SourceNode::rank(n[0]))};
  const auto transform = inverse ? (onesided ? fft::irfft : fft::ifft) : (onesided ? fft::rfft : fft::fft);
  return {parts_of(transform(signal_of(n[0]), options), n[0].dtype())};
}

Arrays map_stft(SourceNode& n) {
  const bool onesided = n.attrs.flag("onesided", true);
  n.expected = {{ranked(4), n[0].dtype()}};
  const NDArray signal = SourceNode::rank(n[0]) == 2 ? n[0] : signal_of(n[0]);
  const int64_t whole = SourceNode::size(signal, 1), step = bounded("frame_step", n.integer(1), 1);
  const int64_t length = n.has(3) ? n.integer(3) : n.has(2) ? SourceNode::size(n[2], 0) : whole;
  if (length < 1 || length > whole) refuse("frames of {} do not fit a signal of {}", length, whole);
  // In float32 the bins that a steady signal all but lacks come out as exact zeros, and vocoders divide by them.
  NDArray frames = take(in_dtype(signal, promote_types(signal.dtype(), DType::float64)),
                        expand_dims(arange(0, whole - length + 1, step), 1) + arange(length), 1);
  if (n.has(2)) frames = frames * n[2];
  const NDArray spectrum = fft::fft(frames);
  return {parts_of(onesided ? spectrum(ellipsis, range(0, length / 2 + 1)) : spectrum, n[0].dtype())};
}

Arrays cosine_window(SourceNode& n, double constant, double first, double second) {
  const DType dtype = dtype_attribute(n, "output_datatype", DType::float32);
  const bool periodic = n.attrs.flag("periodic", true);
  n.expected = {{ranked(1), dtype}};
  const int64_t size = bounded("the size", n.integer(0));
  const NDArray angle = arange(size) * (2 * std::numbers::pi) / (periodic ? size : size - 1);
  return {(constant - first * cos(angle) + second * cos(2 * angle)).astype(dtype)};
}

Arrays map_hamming_window(SourceNode& n) {
  if (n.version < 29) return cosine_window(n, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(n, n.attrs.real("alpha", 0.54), n.attrs.real("beta", 0.46), 0);
}

Arrays map_mel_weight_matrix(SourceNode& n) {
  const DType dtype = dtype_attribute(n, "output_datatype", DType::float32);
  n.expected = {{ranked(2), dtype}};
  const int64_t bands = bounded("num_mel_bins", n.integer(0)), length = bounded("dft_length", n.integer(1));
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double low = mel(n.real(3)), step = (mel(n.real(4)) - low) / static_cast<double>(bands + 2);
  const NDArray edges =
      floor((length + 1) * (700 * (pow(10.0, (arange(bands + 2) * step + low) / 2595) - 1)) / n.real(2));
  const NDArray left = edges(range(0, -2)), peak = edges(range(1, -1)), right = edges(range(2, none));
  const NDArray bin = expand_dims(arange(length / 2 + 1), 1);
  const NDArray slope = where(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  return {where(bin == peak, 1, maximum(slope, 0)).astype(dtype)};
}

/// Each n-gram that TfIdfVectorizer counts, by its length, with its position in the pool.
using NGrams = std::map<int64_t, std::map<std::vector<int64_t>, std::size_t>>;

NGrams pooled_ngrams(SourceNode& n, std::size_t expected) {
  const std::vector<int64_t> pool = n.attrs.integers("pool_int64s"), starts = n.attrs.integers("ngram_counts");
  const int64_t shortest = n.attrs.integer("min_gram_length"), longest = n.attrs.integer("max_gram_length");
  NGrams grams;
  std::size_t count = 0;
  for (int64_t length = 1; length <= std::ssize(starts); ++length) {
    const int64_t begin = starts[length - 1], end = length < std::ssize(starts) ? starts[length] : std::ssize(pool);
    if (begin < 0 || begin > end || end > std::ssize(pool)) refuse("ngram_counts does not fit the pool");
    for (int64_t at = begin; at + length <= end; at += length, ++count) {
      if (length >= shortest && length <= longest)
        grams[length][{pool.begin() + at, pool.begin() + at + length}] = count;
    }
  }
  if (count != expected) refuse("it has {} n-grams, and {} indexes for them", count, expected);
  return grams;
}

Arrays map_tf_idf(SourceNode& n) {
  if (n.attrs.has("pool_strings")) unsupported("strings");
  const int mode = n.attrs.choice("mode", {"TF", "IDF", "TFIDF"});
  const int64_t most_skipped = bounded("max_skip_count", n.attrs.integer("max_skip_count"));
  const std::vector<int64_t> columns = n.attrs.integers("ngram_indexes");
  const std::vector<float> weights = n.attrs.reals("weights");
  const NGrams grams = pooled_ngrams(n, columns.size());
  if (!weights.empty() && weights.size() != columns.size()) refuse("it has not one weight for each n-gram");
  int64_t width = 0;
  for (const int64_t column : columns) width = std::max(width, bounded("an n-gram's index", column) + 1);
  n.expected = {{ranked(n[0].rank()), DType::float32}};
  const std::vector<int64_t> tokens = n.known(0).to_vector<int64_t>();
  const int64_t row = SourceNode::size(n[0], -1);
  const NDArray y = zeros(ops::with_size(n[0].shape(), -1, width));
  for (int64_t first = 0; first < std::ssize(tokens); ++first) {
    for (const auto& [length, known] : grams) {
      const int64_t widest = length == 1 ? 1 : std::min(most_skipped + 1, (row - 1 - first % row) / (length - 1));
      for (int64_t step = 1; step <= widest; ++step) {
        std::vector<int64_t> gram(static_cast<std::size_t>(length));
        for (int64_t i = 0; i < length; ++i) gram[i] = tokens[first + i * step];
        const auto found = known.find(gram);
        if (found == known.end()) continue;
        float& total = raw(y).data<float>()[first / row * width + columns[found->second]];
        total = (mode == 1 ? 0 : total) + (mode == 0 || weights.empty() ? 1 : weights[found->second]);
      }
    }
  }
  return {y};
}

/// A `seed` picks another stream of the default generator.
NDArray draw_state(SourceNode& n) {
  const auto seed = n.op_type == "Dropout" ? static_cast<std::uint64_t>(n.attrs.integer("seed", 0))
                                           : std::bit_cast<std::uint64_t>(n.attrs.real("seed", 0));
  return n[random_state_input] ^ array({seed, std::uint64_t{0}});
}

NDArray uniform_draw(const NDArray& state, const Shape& shape) {
  return apply_with<ops::RandomUniform>({{.dtype = DType::float64}, shape}, state);
}

Arrays map_random(SourceNode& n) {
  const bool is_like = n.op_type.ends_with("Like"), is_normal = n.op_type.starts_with("RandomNormal");
  const DType dtype = dtype_attribute(n, "dtype", is_like ? n[0].dtype() : DType::float32);
  const double a = n.attrs.real(is_normal ? "mean" : "low", 0), b = n.attrs.real(is_normal ? "scale" : "high", 1);
  const NDArray state = draw_state(n);
  if (is_like) n.expected = {{n[0].shape(), dtype}};
  const Shape shape = is_like ? SourceNode::shape(n[0]) : ints_attribute(n, "shape");
  return {is_normal ? apply_with<ops::RandomNormal>({{a, b, dtype}, shape}, state)
                    : apply_with<ops::RandomUniform>({{a, b, dtype}, shape}, state)};
}

Arrays map_bernoulli(SourceNode& n) {
  const DType dtype = dtype_attribute(n, "dtype", n[0].dtype());
  const NDArray state = draw_state(n);
  n.expected = {{n[0].shape(), dtype}};
  return {(uniform_draw(state, SourceNode::shape(n[0])) < n[0]).astype(dtype)};
}

Arrays map_multinomial(SourceNode& n) {
  const DType dtype = dtype_attribute(n, "dtype", DType::int32);
  const int64_t samples = bounded("sample_size", n.attrs.integer("sample_size", 1));
  const NDArray state = draw_state(n);
  n.expected = {{ranked(2), dtype}};
  const Shape& x = shape_of_rank(n, 0, 2);
  // The largest of the logits plus Gumbel noise is a draw from their softmax.
  return {argmax(expand_dims(n[0], 1) - log(-log(uniform_draw(state, {x[0], samples, x[1]}))), 2).astype(dtype)};
}

Arrays map_dropout(SourceNode& n) {
  const double listed = n.attrs.real("ratio", 0.5);
  const bool was_training = n.version < 7 && !n.attrs.flag("is_test", false);
  const DType dtype = n[0].dtype(), mask_dtype = n.version < 10 ? dtype : DType::boolean;
  n.attrs.find("seed");
  n.expected = {n[0], {n[0].shape(), mask_dtype}};
  if (!was_training && (!n.has(2) || !n.known(2).item<bool>()))
    return n.outputs < 2 ? Arrays{n[0]} : Arrays{n[0], ones_like(n[0], mask_dtype)};
  const double ratio = n.has(1) ? n.real(1) : listed;
  if (!(ratio >= 0 && ratio < 1)) refuse("the ratio is {}, and must be from 0 up to but without 1", ratio);
  const NDArray kept = uniform_draw(draw_state(n), SourceNode::shape(n[0])) >= ratio;
  return {in_dtype(where(kept, widened_half(n[0]) / (1 - ratio), 0), dtype), in_dtype(kept, mask_dtype)};
}

}  // namespace

bool draws_numbers(const SourceNode& n) {
  if (n.op_type == "Dropout") return n.has(2) || n.version < 7;
  return n.op_type.starts_with("Random") || n.op_type == "Bernoulli" || n.op_type == "Multinomial";
}

Family signal_mappings() {
  using N = SourceNode;
  return {
      {"Bernoulli", map_bernoulli},
      {"BlackmanWindow", [](N& n) { return cosine_window(n, 0.42, 0.5, 0.08); }},
      {"DFT", map_dft},
      {"Dropout", map_dropout},
      {"HammingWindow", map_hamming_window},
      {"HannWindow", [](N& n) { return cosine_window(n, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", map_mel_weight_matrix},
      {"Multinomial", map_multinomial},
      {"RandomNormal", map_random},
      {"RandomNormalLike", map_random},
      {"RandomUniform", map_random},
      {"RandomUniformLike", map_random},
      {"STFT", rounded_once<map_stft>},
      {"TfIdfVectorizer", map_tf_idf},
  };
}

}  // namespace ndtape::detail::importing::onnx
