#include "testing/trial.hpp"

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/ops/creation.hpp"
#include "runtime/guarded_memory.hpp"

namespace ndtape::detail {
namespace {

/// The bytes of an array's whole storage, the gaps between its elements included.
std::string bytes_of(const NDArray& x) { return {static_cast<const char*>(raw(x).base), storage(x).bytes}; }

Arrays laid_out(const Arrays& arrays, const Setting& setting) {
  Arrays result;
  for (const NDArray& x : arrays) {
    result.push_back(testing::layouts(x)[(setting.layout + (setting.mixed ? result.size() : 0)) % layout_count]);
  }
  return result;
}

}  // namespace

std::string to_string(const Setting& setting) {
  constexpr std::string_view names[layout_count] = {"C-ordered", "Fortran-ordered", "offset",
                                                    "strided",   "reversed",        "permuted"};
  return fmt::format("on the {} backend with {}{} inputs{}", setting.backend == Backend::cpu ? "cpu" : "reference",
                     names[setting.layout], setting.mixed ? " and other" : "",
                     setting.into ? " and given outputs" : "");
}

Trial::Trial(const Op& op, const Arrays& inputs, const Attrs& attrs, const Setting& setting, const Arrays& upstream) {
  const BackendScope backend(setting.backend);
  const GuardedMemory memory(setting.nan);
  try {
    run(op, laid_out(inputs, setting), attrs, setting, upstream);
  } catch (const std::exception& error) {
    fault = fmt::format("it throws \"{}\"", error.what());
  }
  if (!memory.intact()) fault = "it writes outside an array";
}

void Trial::run(const Op& op, const Arrays& inputs, const Attrs& attrs, const Setting& setting,
                const Arrays& upstream) {
  std::vector<std::string> before;
  for (const NDArray& x : inputs) before.push_back(bytes_of(x));
  outputs = op.run(inputs, attrs);

  if (setting.into) {
    Arrays blanks;
    for (const NDArray& y : outputs) blanks.push_back(empty_like(y));
    outputs = laid_out(blanks, setting);
    std::vector<std::string> gaps;
    for (const NDArray& y : outputs) gaps.push_back(bytes_of(y));
    op.run_into(outputs, inputs, attrs);
    // With the blanks back in place, all of the storage must be as it was.
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const NDArray given = std::exchange(outputs[i], outputs[i].copy());
      if (bytes_of(given.assign(blanks[i])) != gaps[i])
        fault = fmt::format("it writes between the elements of output {}", i);
    }
  }

  if (!upstream.empty()) {
    Arrays watched = inputs;
    std::erase_if(watched, [](const NDArray& x) { return !is_inexact(x.dtype()); });
    Tape tape;
    tape.watch(watched);
    gradients = tape.gradients(op.run(inputs, attrs), watched, laid_out(upstream, setting));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (bytes_of(inputs[i]) != before[i]) fault = fmt::format("it changes input {}", i);
  }
}

}  // namespace ndtape::detail
