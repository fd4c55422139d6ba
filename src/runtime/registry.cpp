#include "runtime/registry.hpp"

#include <algorithm>
#include <mutex>

#include "ndtape/core/nearest_name.hpp"
#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "runtime/replaced_kernels.hpp"

namespace ndtape {
namespace detail {

namespace {

struct Registry {
  Registry() {
    add_elementwise_ops(table);
    add_array_ops(table);
    add_rearranging_ops(table);
    add_linalg_ops(table);
    add_network_ops(table);
    add_training_ops(table);
    add_optimizer_ops(table);
    add_reference_kernels(table);
    add_cpu_kernels(table);
  }

  OpTable table;
  /// What each kernel was before it was first replaced.
  std::map<std::tuple<const OpDef*, Backend, DType>, Kernel> originals;
  std::atomic<std::int64_t> replacements = 0;
  std::mutex mutex;
};

// Never destroyed, so that ops can still run in the destructors of static objects.
Registry& registry() {
  static Registry& only = *new Registry;
  return only;
}

template <class F> decltype(auto) with_table(const F& f) {
  const std::lock_guard lock(registry().mutex);
  return f(registry().table);
}

const Op& find(std::string_view caller, std::string_view name) {
  return with_table([&](const OpTable& table) -> const Op& { return table.find(caller, name); });
}

}  // namespace

constinit thread_local Backend current_backend = Backend::cpu;

std::shared_ptr<OpDef> blank_op(std::string_view name) {
  auto op = std::make_shared<OpDef>();
  op->name = name;
  return op;
}

void OpTable::add(std::shared_ptr<const OpDef> op) {
  const OpDef& added = *op;
  if (const auto known = ops_.find(added.name); known == ops_.end()) {
    ops_.emplace(added.name, Op(std::move(op)));
  } else if (&definition_of(known->second) != &added) {
    fail("register_op", "another op is already registered as \"{}\"", added.name);
  }
}

const Op& OpTable::find(std::string_view caller, std::string_view name) const {
  if (const auto found = ops_.find(name); found != ops_.end()) return found->second;
  NearestName nearest(name);
  for (const auto& [known, op] : ops_) nearest.offer(known);
  fail(caller, "there is no op \"{}\"{}", name,
       nearest.suggestion().empty() ? "; list_ops() gives them all" : nearest.suggestion());
}

void OpTable::add_kernel(std::string_view op, Backend backend, DType dtype, Kernel kernel) const {
  const OpDef& definition = definition_of(find("add_kernel", op));
  definition.replace_kernel(backend, dtype, kernel);
  if (definition.kernel(Backend::cpu, dtype) == nullptr) definition.replace_kernel(Backend::cpu, dtype, kernel);
}

void OpTable::add_converting_kernel(std::string_view op, DType dtype, Kernel kernel) const {
  add_kernel(op, Backend::cpu, dtype, kernel);
  definition_of(find("add_kernel", op)).converting[static_cast<int>(dtype)] = kernel;
}

void extend_table(void (*add)(OpTable&)) { with_table(add); }

const Op& op_in_table(std::string_view caller, std::string_view name) { return find(caller, name); }

const Op* op_in_table(std::string_view name) {
  return with_table([&](const OpTable& table) {
    const auto found = table.ops().find(name);
    return found != table.ops().end() ? &found->second : nullptr;
  });
}

bool has_replaced_kernel(const OpDef& op) {
  const std::lock_guard lock(registry().mutex);
  return std::ranges::any_of(registry().originals, [&](const auto& entry) {
    const auto& [owner, backend, dtype] = entry.first;
    return owner == &op && op.kernel(backend, dtype) != entry.second;
  });
}

std::int64_t kernel_replacements() noexcept { return registry().replacements.load(std::memory_order_relaxed); }

const OpDef& builtin_op(std::string_view name) { return definition_of(find("find_op", name)); }

}  // namespace detail

BackendScope::BackendScope(Backend backend) noexcept : outer_(std::exchange(detail::current_backend, backend)) {}
BackendScope::~BackendScope() { detail::current_backend = outer_; }

std::vector<Op> detail::ops_in_table() {
  return with_table([](const OpTable& table) {
    std::vector<Op> ops;
    for (const auto& [name, op] : table.ops()) ops.push_back(op);
    return ops;
  });
}

void detail::add_to_table(const Op& op) {
  with_table([&](OpTable& table) { table.add(definition_of(op).shared_from_this()); });
}

Kernel register_kernel(std::string_view op, Backend backend, DType dtype, Kernel kernel) {
  using Form = detail::OpDef::Form;
  const detail::OpDef& definition = definition_of(detail::find("register_kernel", op));
  if (definition.form == Form::view || definition.form == Form::composite) {
    detail::fail("register_kernel", "\"{}\" is {}, and has no kernel", op,
                 definition.form == Form::view ? "a view" : "composed of other ops");
  }
  if (definition.form == Form::custom && !definition.custom->has_shape_rule()) {
    detail::fail("register_kernel", "\"{}\" needs a shape rule, so that its outputs can be allocated", op);
  }
  detail::Registry& registry = detail::registry();
  const std::lock_guard lock(registry.mutex);
  registry.originals.try_emplace({&definition, backend, dtype}, definition.kernel(backend, dtype));
  ++registry.replacements;
  return definition.replace_kernel(backend, dtype, kernel);
}

}  // namespace ndtape
