#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail {

/// Ops by name. Entries are never removed, so references to them last.
class OpTable {
 public:
  /// Refuses a name that another op has.
  void add(std::shared_ptr<const OpDef> op);
  /// Fails with the nearest name where there is no such op.
  const Op& find(std::string_view caller, std::string_view name) const;
  const auto& ops() const noexcept { return ops_; }

  /// Sets a built-in kernel. A reference kernel also serves the cpu backend until that is given its own.
  void add_kernel(std::string_view op, Backend backend, DType dtype, Kernel kernel) const;
  /// Sets a cpu kernel that converts its operands, as `OpDef::converting` describes.
  void add_converting_kernel(std::string_view op, DType dtype, Kernel kernel) const;

 private:
  std::map<std::string, Op, std::less<>> ops_;
};

/// Null where no op has this name. Like `find_op`, it brings in the importers, whose ops saved graphs may hold.
const Op* registered_op(std::string_view name);

// The process's table as it is, with or without the importers' ops.
void extend_table(void (*add)(OpTable&));
void add_to_table(const Op& op);
const Op& op_in_table(std::string_view caller, std::string_view name);
const Op* op_in_table(std::string_view name);
std::vector<Op> ops_in_table();

// Called by name when the registry is first used, because static linking drops static initialisers.
void add_elementwise_ops(OpTable& table);
void add_array_ops(OpTable& table);
void add_rearranging_ops(OpTable& table);
void add_linalg_ops(OpTable& table);
void add_network_ops(OpTable& table);
void add_training_ops(OpTable& table);
void add_reference_kernels(const OpTable& table);
void add_cpu_kernels(const OpTable& table);

// These add their ops together with their kernels.
void add_optimizer_ops(OpTable& table);
void add_onnx_ops(OpTable& table);
void add_tensorflow_ops(OpTable& table);

}  // namespace ndtape::detail
