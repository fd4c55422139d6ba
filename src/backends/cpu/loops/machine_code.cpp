#include "backends/cpu/loops/machine_code.hpp"

#include <sys/mman.h>

#ifdef NDTAPE_HAS_XBYAK

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <utility>

#define XBYAK_NO_OP_NAMES
#include <xbyak/xbyak.h>

#include "backends/cpu/targets.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;
using Xbyak::Xmm;
using Space = Location::Space;

// clang-format off
enum class Code : std::uint8_t {
  add, subtract, multiply, divide, negative, abs, square, sqrt, reciprocal, maximum, minimum, relu, where,
  relu_gradient, chain_multiply, chain_divide, guarded_multiply, tanh_gradient, sigmoid_gradient,
  equal, not_equal, less, less_equal, greater, greater_equal, isnan, isfinite,
  logical_and, logical_or, logical_not, bitwise_and, bitwise_or, copy, from_boolean,
};
constexpr std::string_view code_names[] = {
  "add", "subtract", "multiply", "divide", "negative", "abs", "square", "sqrt", "reciprocal", "maximum", "minimum",
  "relu", "where",
  "relu_gradient", "chain_multiply", "chain_divide", "guarded_multiply", "tanh_gradient", "sigmoid_gradient",
  "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan", "isfinite",
  "logical_and", "logical_or", "logical_not", "bitwise_and", "bitwise_or",
};
// clang-format on

/// The predicates of vcmpps. Those that say "not" hold for NaN.
enum Compare : std::uint8_t { equal, less, less_equal, unordered, not_equal, not_less_equal = 6, ordered };

bool is_wide_float(DType dtype) { return dtype == DType::float32 || dtype == DType::float64; }

std::optional<Code> code_of(const SimdRun& run) {
  if (is_wide_float(run.result) && &run == conversion_run(run.result, run.result)) return Code::copy;
  if (is_wide_float(run.result) && &run == conversion_run(DType::boolean, run.result)) return Code::from_boolean;
  const auto* const name = std::ranges::find(code_names, run.op);
  if (name == std::end(code_names)) return std::nullopt;
  const auto code = static_cast<Code>(name - code_names);
  const bool fits =
      run.dtype == DType::boolean ? code >= Code::logical_and || code == Code::where : is_wide_float(run.dtype);
  return fits ? std::optional(code) : std::nullopt;
}

// The instruction of this name for the stretch's dtype.
#define NDTAPE_PACKED(name, ...) (item_ == 8 ? name##pd(__VA_ARGS__) : name##ps(__VA_ARGS__))

/// The arguments of a Function arrive in rdi, rsi, rdx and rcx, and r8 counts the lanes that are done. A boolean is a
/// lane of all ones or all zeros in a register, and a byte in memory.
class Generator final : public Xbyak::CodeGenerator {
 public:
  Generator(std::span<std::uint8_t> memory, const Instructions& program, int64_t spill_offset)
      : CodeGenerator(memory.size(), memory.data()),
        program_(program),
        spill_offset_(spill_offset),
        has_masks_(simd_vector_bytes() == 64),
        once_(program.domain.empty()),
        bytes_(once_ ? 16 : simd_vector_bytes()) {
    L(tail_masks_);
    for (int i = 0; i < 8; ++i) dq(i < 4 ? ~std::uint64_t{0} : 0);
    L(numbers_);
    for (const std::uint64_t bits : {0x3f8000003f800000U, 0x8000000080000000U, 0x3ff0000000000000U, 1UL << 63})
      dq(bits);
  }

  /// Gives the function's offset.
  std::size_t add_function(const MachineCode::Stretch& stretch) {
    while (getSize() % 32 != 0) int3();
    const std::size_t entry = getSize();
    // endbr64, for systems that check the targets of indirect calls.
    dd(0xfa1e0ff3);
    code_ = stretch.instructions;
    item_ = static_cast<int>(item_size(stretch.dtype));
    vxorps(xmm0, xmm0, xmm0);
    once_ ? emit_body() : emit_loop();
    ret();
    return entry;
  }

  bool overflowed = false;

 private:
  // The first registers are zero, two temporaries, the mask of AVX2's last vector, and the folds' sums.
  static constexpr int first_sum = 4;
  enum class Number : std::uint8_t { one, sign };

  Xmm vector(int index) const {
    return bytes_ == 16 ? Xmm(index) : bytes_ == 32 ? Xmm(Xbyak::Ymm(index)) : Xmm(Xbyak::Zmm(index));
  }

  void emit_loop() {
    const int lanes = bytes_ / item_;
    const auto folds = static_cast<int>(std::ranges::count(code_, Instruction::Kind::fold, &Instruction::kind));
    for (int i = 0; i < folds; ++i) vxorps(Xmm(first_sum + i), xmm0, xmm0);
    Xbyak::Label turn, tail, done;
    xor_(r8d, r8d);
    mov(r9, rcx);
    and_(r9, -lanes);
    jz(tail, T_NEAR);
    L(turn);
    emit_body();
    add(r8, lanes);
    cmp(r8, r9);
    jb(turn, T_NEAR);
    L(tail);
    sub(rcx, r8);
    jz(done, T_NEAR);
    if (has_masks_) {
      mov(eax, -1);
      bzhi(eax, eax, ecx);
      kmovw(k1, eax);
    } else {
      lea(rax, ptr[rip + tail_masks_]);
      neg(rcx);
      vmovups(ymm3, ptr[rax + rcx * item_ + 32]);
    }
    in_tail_ = true;
    emit_body();
    in_tail_ = false;
    L(done);
    for (int sum = first_sum; const Instruction& instruction : code_) {
      if (instruction.kind == Instruction::Kind::fold) add_lanes(sum++, location_of(instruction.output));
    }
    vzeroupper();
  }

  void add_lanes(int index, const Location& total) {
    const Xmm sum(index);
    if (bytes_ == 64) {
      vextractf64x4(ymm1, Xbyak::Zmm(index), 1);
      NDTAPE_PACKED(vadd, Xbyak::Ymm(index), Xbyak::Ymm(index), ymm1);
    }
    vextractf128(xmm1, Xbyak::Ymm(index), 1);
    NDTAPE_PACKED(vadd, sum, sum, xmm1);
    vunpckhpd(xmm1, sum, sum);
    NDTAPE_PACKED(vadd, sum, sum, xmm1);
    if (item_ == 4) {
      vmovshdup(xmm1, sum);
      vaddss(sum, sum, xmm1);
      vcvtss2sd(sum, sum, sum);
    }
    stream_in_rax_ = -1;
    vaddsd(sum, sum, address(total, 8));
    vmovsd(address(total, 8), sum);
  }

  const Location& location_of(int operand) const { return program_.operands[operand].location; }
  bool is_boolean(int operand) const { return program_.operands[operand].dtype == DType::boolean; }

  Xbyak::Address address(const Location& at, int item) {
    if (at.space == Space::stream && std::exchange(stream_in_rax_, at.stream) != at.stream)
      mov(rax, ptr[rdi + static_cast<std::size_t>(at.stream) * 8]);
    const Xbyak::Reg64& base = at.space == Space::stream ? rax : at.space == Space::scratch ? rsi : rdx;
    const auto offset = static_cast<std::size_t>(at.offset);
    return once_ || at.repeated ? ptr[base + offset] : ptr[base + r8 * item + offset];
  }

  void load_one(const Xmm& to, const Xbyak::Address& from) {
    if (once_) return item_ == 8 ? vmovsd(to, from) : vmovss(to, from);
    item_ == 8 ? vbroadcastsd(static_cast<const Xbyak::Ymm&>(to), from) : vbroadcastss(to, from);
  }
  Xmm number(Number which) {
    load_one(vector(2), ptr[rip + numbers_ + ((item_ == 8 ? 16 : 0) + 8 * static_cast<int>(which))]);
    return vector(2);
  }

  void load(const Xmm& to, int operand) {
    const Location& at = location_of(operand);
    if (const auto spilled = spills_.find(operand); spilled != spills_.end())
      return vmovups(to, ptr[rsi + spilled->second]);
    if (is_boolean(operand)) {
      item_ == 8 ? vpmovzxbq(to, address(at, 1)) : vpmovzxbd(to, address(at, 1));
      return item_ == 8 ? vpsubq(to, vector(0), to) : vpsubd(to, vector(0), to);
    }
    const Xbyak::Address from = address(at, item_);
    if (once_ || at.repeated) return load_one(to, from);
    if (!in_tail_ || at.space != Space::stream) return vmovups(to, from);
    has_masks_ ? NDTAPE_PACKED(vmovu, to | k1 | T_z, from) : NDTAPE_PACKED(vmaskmov, to, ymm3, from);
  }

  void store(int operand, const Xmm& from) {
    const Location& at = location_of(operand);
    if (is_boolean(operand) && has_masks_) {
      item_ == 8 ? vpsrlq(vector(1), from, 63) : vpsrld(vector(1), from, 31);
      return item_ == 8 ? vpmovqb(address(at, 1), vector(1)) : vpmovdb(address(at, 1), vector(1));
    }
    if (is_boolean(operand)) {
      NDTAPE_PACKED(vmovmsk, r10d, from);
      mov(r11, 0x0101010101010101U);
      pdep(r10, r10, r11);
      return bytes_ / item_ == 8 ? mov(address(at, 1), r10) : mov(address(at, 1), r10d);
    }
    const Xbyak::Address to = address(at, item_);
    if (once_) return item_ == 8 ? vmovsd(to, from) : vmovss(to, from);
    if (!in_tail_ || at.space != Space::stream) return vmovups(to, from);
    has_masks_ ? NDTAPE_PACKED(vmovu, to | k1, from) : NDTAPE_PACKED(vmaskmov, to, ymm3, from);
  }

  /// The first instruction from `from` on that reads the operand, or one past the last.
  std::size_t next_use(int operand, std::size_t from) const {
    const auto use = uses_.lower_bound({operand, from});
    return use != uses_.end() && use->first == operand ? use->second : code_.size();
  }

  /// Empties the register whose value is needed last.
  int take_register(std::size_t now) {
    std::size_t farthest = now;
    int chosen = 0;
    for (int i = first_free_; i < std::ssize(held_) && farthest < code_.size(); ++i) {
      const std::size_t use = held_[i] < 0 ? code_.size() : next_use(held_[i], now);
      if (use > farthest) {
        farthest = use;
        chosen = i;
      }
    }
    const int operand = held_[chosen];
    if (farthest < code_.size() && location_of(operand).space == Space::nowhere && !spills_.contains(operand)) {
      const int64_t offset = std::ssize(spills_) * bytes_;
      overflowed |= offset + bytes_ > MachineCode::most_spilled_bytes;
      vmovups(ptr[rsi + (spills_[operand] = static_cast<std::size_t>(spill_offset_ + offset))], vector(chosen));
    }
    return chosen;
  }

  void emit_body() {
    uses_.clear();
    spills_.clear();
    held_.assign(has_masks_ ? 32 : 16, -1);
    first_free_ = first_sum;
    stream_in_rax_ = -1;
    for (std::size_t i = 0; i < code_.size(); ++i) {
      if (code_[i].kind == Instruction::Kind::fold) ++first_free_;
      for (const int input : code_[i].inputs) uses_.emplace(input, i);
    }
    int sum = first_sum;
    for (std::size_t i = 0; i < code_.size(); ++i) {
      const Instruction& instruction = code_[i];
      std::array<Xmm, max_run_inputs> inputs;
      for (std::size_t k = 0; k < inputs.size() && instruction.inputs[k] >= 0; ++k) {
        auto index = static_cast<int>(std::ranges::find(held_, instruction.inputs[k]) - held_.begin());
        if (index == std::ssize(held_)) {
          index = take_register(i);
          load(vector(index), held_[index] = instruction.inputs[k]);
        }
        inputs[k] = vector(index);
      }
      if (instruction.kind == Instruction::Kind::fold) {
        accumulate(vector(sum++), inputs[0]);
        continue;
      }
      const int index = take_register(i);
      held_[index] = instruction.output;
      compute(code_of(*instruction.run).value_or(Code::copy), vector(index), inputs[0], inputs[1], inputs[2]);
      if (location_of(instruction.output).space != Space::nowhere) store(instruction.output, vector(index));
    }
  }

  void accumulate(const Xmm& sum, const Xmm& x) {
    if (!in_tail_) return NDTAPE_PACKED(vadd, sum, sum, x);
    if (has_masks_) return NDTAPE_PACKED(vadd, sum | k1, sum, x);
    vandps(ymm1, ymm3, x);
    NDTAPE_PACKED(vadd, sum, sum, ymm1);
  }

  void compare(const Xmm& y, const Xmm& a, const Xmm& b, Compare how) {
    if (!has_masks_) return NDTAPE_PACKED(vcmp, y, a, b, how);
    NDTAPE_PACKED(vcmp, k2, a, b, how);
    item_ == 8 ? vpmovm2q(y, k2) : vpmovm2d(y, k2);
  }

  /// y is `value` where `x` compares so with zero, and otherwise zero.
  void keep(const Xmm& y, const Xmm& value, const Xmm& x, Compare how) {
    if (has_masks_) {
      NDTAPE_PACKED(vcmp, k2, x, vector(0), how);
      return NDTAPE_PACKED(vmova, y | k2 | T_z, value);
    }
    compare(vector(1), x, vector(0), how);
    vandps(y, value, vector(1));
  }

  /// It may spoil the first temporary, which may be the condition.
  void choose(const Xmm& y, const Xmm& condition, const Xmm& a, const Xmm& b) {
    if (!has_masks_) return vblendvps(y, b, a, condition);
    vmovaps(vector(1), condition);
    vpternlogd(vector(1), a, b, 0xca);
    vmovaps(y, vector(1));
  }

  void chain(const Xmm& y, const Xmm& g, const Xmm& slope) {
    NDTAPE_PACKED(vmul, y, g, slope);
    keep(y, y, g, not_equal);
  }

  /// The twins of `Functions`. `y` is none of the inputs.
  void compute(Code code, const Xmm& y, const Xmm& a, const Xmm& b, const Xmm& c) {
    const Xmm first = vector(1), second = vector(2);
    switch (code) {
      case Code::add:
        return NDTAPE_PACKED(vadd, y, a, b);
      case Code::subtract:
        return NDTAPE_PACKED(vsub, y, a, b);
      case Code::multiply:
        return NDTAPE_PACKED(vmul, y, a, b);
      case Code::divide:
        return NDTAPE_PACKED(vdiv, y, a, b);
      case Code::negative:
        return vxorps(y, a, number(Number::sign));
      case Code::abs:
        return vandnps(y, number(Number::sign), a);
      case Code::square:
        return NDTAPE_PACKED(vmul, y, a, a);
      case Code::sqrt:
        return NDTAPE_PACKED(vsqrt, y, a);
      case Code::reciprocal:
        return NDTAPE_PACKED(vdiv, y, number(Number::one), a);
      case Code::maximum:
      case Code::minimum:
        code == Code::maximum ? NDTAPE_PACKED(vmax, y, a, b) : NDTAPE_PACKED(vmin, y, a, b);
        compare(first, a, a, unordered);
        return choose(y, first, a, y);
      case Code::relu:
        return keep(y, a, a, not_less_equal);
      case Code::where:
        return choose(y, a, b, c);
      case Code::relu_gradient:
        return keep(y, a, b, not_less_equal);
      case Code::chain_multiply:
        return chain(y, a, b);
      case Code::chain_divide:
        NDTAPE_PACKED(vdiv, y, a, b);
        return keep(y, y, a, not_equal);
      case Code::guarded_multiply:
        chain(y, a, b);
        // x - x is NaN unless x is finite.
        NDTAPE_PACKED(vsub, first, a, a);
        NDTAPE_PACKED(vsub, second, b, b);
        compare(first, first, second, ordered);
        compare(second, c, vector(0), not_equal);
        vorps(first, first, second);
        return vandps(y, y, first);
      case Code::tanh_gradient:
      case Code::sigmoid_gradient:
        NDTAPE_PACKED(vsub, y, number(Number::one), b);
        code == Code::tanh_gradient ? NDTAPE_PACKED(vadd, second, second, b) : vmovaps(second, b);
        NDTAPE_PACKED(vmul, y, y, second);
        return chain(y, a, y);
      case Code::equal:
        return compare(y, a, b, equal);
      case Code::not_equal:
        return compare(y, a, b, not_equal);
      case Code::less:
        return compare(y, a, b, less);
      case Code::less_equal:
        return compare(y, a, b, less_equal);
      case Code::greater:
        return compare(y, b, a, less);
      case Code::greater_equal:
        return compare(y, b, a, less_equal);
      case Code::isnan:
        return compare(y, a, a, unordered);
      case Code::isfinite:
        NDTAPE_PACKED(vsub, y, a, a);
        return compare(y, y, y, ordered);
      case Code::logical_and:
      case Code::bitwise_and:
        return vandps(y, a, b);
      case Code::logical_or:
      case Code::bitwise_or:
        return vorps(y, a, b);
      case Code::logical_not:
        // A lane of all ones is a NaN.
        return compare(y, a, a, ordered);
      case Code::copy:
        return vmovaps(y, a);
      case Code::from_boolean:
        return vandps(y, a, number(Number::one));
    }
  }

  const Instructions& program_;
  const int64_t spill_offset_;
  const bool has_masks_, once_;
  const int bytes_;
  Xbyak::Label tail_masks_, numbers_;

  std::span<const Instruction> code_;
  int item_ = 0, first_free_ = 0, stream_in_rax_ = -1;
  bool in_tail_ = false;
  /// The operand in each register.
  std::vector<int> held_;
  /// Each operand with each instruction that reads it.
  std::set<std::pair<int, std::size_t>> uses_;
  std::map<int, std::size_t> spills_;
};

#undef NDTAPE_PACKED

}  // namespace

bool MachineCode::encodes(const SimdRun& run) { return simd_vector_bytes() >= 32 && code_of(run).has_value(); }

DType MachineCode::lanes_of(const Instructions& program, const Instruction& instruction, DType open) {
  const bool sums = instruction.kind == Instruction::Kind::fold && instruction.fold == Fold::sum;
  if (sums ? simd_vector_bytes() < 32 : instruction.run == nullptr || !encodes(*instruction.run)) return DType::boolean;
  DType lanes = open;
  for (const int operand : {instruction.output, instruction.inputs[0], instruction.inputs[1], instruction.inputs[2]}) {
    if (operand < 0) continue;
    const auto& [dtype, at] = program.operands[operand];
    if (at.space == Space::stream && (dtype == DType::boolean || std::abs(at.offset) > 1 << 30)) return DType::boolean;
    if (dtype != DType::boolean) lanes = dtype;
  }
  return lanes;
}

std::unique_ptr<const MachineCode> MachineCode::generate(const Instructions& program,
                                                         std::span<const Stretch> stretches, int64_t spill_offset) {
  // Each instruction is there twice, with at most three loads, four spills, twelve operations and a store.
  std::size_t room = 256;
  for (const Stretch& stretch : stretches) room += 512 + 512 * stretch.instructions.size();
  std::vector<std::uint8_t> text(room);
  std::vector<std::size_t> entries;
  Generator generator(text, program, spill_offset);
  for (const Stretch& stretch : stretches) entries.push_back(generator.add_function(stretch));
  if (generator.overflowed) return nullptr;

  // The pages are writable first and executable afterwards, never both.
  const std::size_t bytes = generator.getSize();
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  auto code = std::make_unique<const MachineCode>(pages, bytes, std::move(entries));
  std::memcpy(pages, text.data(), bytes);
  return mprotect(pages, bytes, PROT_READ | PROT_EXEC) == 0 ? std::move(code) : nullptr;
}

}  // namespace ndtape::detail::cpu

#else

namespace ndtape::detail::cpu {

bool MachineCode::encodes(const SimdRun&) { return false; }

DType MachineCode::lanes_of(const Instructions&, const Instruction&, DType) { return DType::boolean; }

std::unique_ptr<const MachineCode> MachineCode::generate(const Instructions&, std::span<const Stretch>, std::int64_t) {
  return nullptr;
}

}  // namespace ndtape::detail::cpu

#endif

ndtape::detail::cpu::MachineCode::~MachineCode() { munmap(pages_, bytes_); }
