#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/core/named_arrays.hpp"
#include "ndtape/graph/load_state.hpp"
#include "ndtape/nn/clone.hpp"
#include "ndtape/nn/in_graph.hpp"

namespace ndtape {
namespace nn {

using ndtape::LoadOptions;

/// What every layer has: named arrays, layers within it, and a mode. It is a handle, so copies share all of those.
/// What it lists is what its members hold now: a child or an array that is assigned anew takes the old one's place.
class Module : public detail::ModuleHandle {
 public:
  /// The trainable arrays that are not frozen, its children's included. One that is shared is listed once.
  std::vector<NDArray> parameters() const {
    std::vector<NDArray> arrays;
    for (const auto& entry : detail::ModuleData::parameters(*this)) arrays.push_back(entry.array);
    return arrays;
  }

  /// The same under PyTorch's names, such as "0.weight".
  NamedArrays named_parameters() const { return detail::ModuleData::by_name(detail::ModuleData::parameters(*this)); }

  /// The parameters and the buffers, such as running statistics, under each of their names. They are its own arrays.
  NamedArrays state() const { return detail::ModuleData::by_name(detail::ModuleData::arrays(*this)); }
  /// Writes these values over those arrays, converting their precision. If any does not fit, nothing changes.
  LoadReport load_state(const NamedArrays& values, const LoadOptions& options = {}) const {
    return detail::on_behalf_of("load_state",
                                [&] { return detail::restore(state(), values, {.strict = options.strict}); });
  }

  /// Has optimisers leave these parameters alone, even one that has them already. In a name, `*` stands for any text.
  void freeze(const std::vector<std::string>& names = {"*"}) const {
    detail::on_behalf_of("freeze", [&] { detail::ModuleData::set_frozen(*this, names, true); });
  }
  void unfreeze(const std::vector<std::string>& names = {"*"}) const {
    detail::on_behalf_of("unfreeze", [&] { detail::ModuleData::set_frozen(*this, names, false); });
  }

  /// Sets the mode here, in its children, and in the graphs that it was called in. A layer starts in training.
  void train(bool training = true) const { data_->train(this, training); }
  void eval() const { train(false); }
  bool training() const {
    if (detail::is_compiling()) detail::interceptors.guards->read_setting({data_, data_->training()});
    return detail::interceptors.answering ? detail::mode_in_graph(data_) : *data_->training();
  }

 protected:
  Module() : ModuleHandle(std::make_shared<detail::ModuleData>()) {}
  Module(const Module&) = default;
  Module(Module&&) = default;
  Module& operator=(const Module&) = default;
  Module& operator=(Module&&) = default;
  ~Module() = default;

  /// Each of these lists its argument under a name, and returns it for the layer to keep.
  NDArray parameter(std::string_view name, const NDArray& value) { return listed(name, value, true, nullptr, 0); }
  NDArray buffer(std::string_view name, const NDArray& value) { return listed(name, value, false, nullptr, 0); }
  /// The same in a constructor's body: lists a member of the layer itself that has its value already.
  void list_member(std::string_view name, const NDArray& member, bool trainable = true) {
    const auto* start = reinterpret_cast<const char*>(static_cast<const ModuleHandle*>(this));
    const auto offset = static_cast<std::ptrdiff_t>(reinterpret_cast<std::uintptr_t>(&member) -
                                                    reinterpret_cast<std::uintptr_t>(start));
    data_->add({.name = std::string(name), .array = member, .trainable = trainable, .offset = offset});
  }
  void separate_with(decltype(detail::ModuleData::separate_others) others) { data_->separate_others = others; }
  template <class Child> std::remove_cvref_t<Child> child(std::string_view name, Child&& layer) {
    const Module* const original = std::is_lvalue_reference_v<Child> ? &layer : nullptr;
    std::remove_cvref_t<Child> kept(std::forward<Child>(layer));
    adopt(name, kept, original);
    return kept;
  }

  /// `forward()`. If any of the arrays is a graph's variable, the layer's own arrays meanwhile stand for variables of
  /// that graph, which share their memory.
  template <class Forward> auto called_on(std::initializer_list<const NDArray*> arrays, const Forward& forward) const {
    using Result = decltype(forward());
    handle_.read();
    const detail::GraphSymbol* symbol = nullptr;
    for (const NDArray* x : arrays) symbol = symbol == nullptr && x != nullptr ? detail::graph_symbol(*x) : symbol;
    if (symbol == nullptr) return forward();
    const auto in_graph = [&](detail::FunctionRef<detail::Arrays()> work, bool repeated) {
      return detail::call_in_graph(*symbol->graph, *this, *data_, work, repeated);
    };
    if constexpr (std::is_same_v<Result, NDArray> || std::is_same_v<Result, detail::Arrays>) {
      return detail::from_arrays<Result>(in_graph([&] { return detail::as_arrays(forward()); }, true));
    } else if constexpr (std::is_void_v<Result>) {
      in_graph([&] { return forward(), detail::Arrays(); }, false);
    } else {
      std::optional<Result> result;
      in_graph([&] { return result.emplace(forward()), detail::Arrays(); }, false);
      return Result(std::move(*result));
    }
  }

 private:
  template <class> friend class Layer;

  /// Where the result initialises a member within the `size` bytes at `object`, that member is what is listed.
  NDArray listed(std::string_view name, const NDArray& value, bool trainable, const void* object, std::size_t size) {
    // Compilers build this in the place of the caller's result. One that did not would leave it outside the object.
    NDArray result = value;
    const auto address = [](const void* x) { return reinterpret_cast<std::uintptr_t>(x); };
    std::optional<std::ptrdiff_t> offset;
    if (address(&result) - address(object) < size)
      offset = static_cast<std::ptrdiff_t>(address(&result) - address(static_cast<const ModuleHandle*>(this)));
    data_->add({.name = std::string(name), .array = value, .trainable = trainable, .offset = offset});
    return result;
  }

  void adopt(std::string_view name, const Module& layer, const Module* original) {
    data_->add({.name = std::string(name), .child = layer.data_});
    link_.adopt(data_->entries.size() - 1, layer.link_, original != nullptr ? &original->link_ : nullptr);
  }
};

/// The base of a layer whose `forward(...) const` takes any arrays and other arguments. Call the layer itself.
template <class Self> class Layer : public Module {
 public:
  template <class... Args> auto operator()(const Args&... args) const {
    return called_on({array_in(args)...}, [&] { return static_cast<const Self&>(*this).forward(args...); });
  }

 protected:
  NDArray parameter(std::string_view name, const NDArray& value) {
    return listed(name, value, true, static_cast<const Self*>(this), sizeof(Self));
  }
  NDArray buffer(std::string_view name, const NDArray& value) {
    return listed(name, value, false, static_cast<const Self*>(this), sizeof(Self));
  }

 private:
  template <class T> static const NDArray* array_in([[maybe_unused]] const T& argument) {
    if constexpr (std::is_base_of_v<NDArray, T>) {
      return &argument;
    } else if constexpr (std::is_same_v<T, std::vector<NDArray>>) {
      return argument.empty() ? nullptr : argument.data();
    } else {
      return nullptr;
    }
  }
};

/// A function of one array as a layer.
class Lambda : public Layer<Lambda> {
 public:
  explicit Lambda(std::function<NDArray(const NDArray&)> function) : function_(std::move(function)) {
    if (!function_) detail::fail("Lambda", "the function is empty");
  }
  NDArray forward(const NDArray& x) const { return function_(x); }

 private:
  std::function<NDArray(const NDArray&)> function_;
};

/// Layers, or plain functions such as `relu`, applied in turn. They are named by their positions.
class Sequential : public Layer<Sequential> {
 public:
  class Step {
   public:
    template <class F>
      requires std::is_invocable_r_v<NDArray, const F&, const NDArray&>
    Step(F step) {  // NOLINT(performance-unnecessary-value-param): a function's name has to decay
      if constexpr (std::is_base_of_v<Module, F>) {
        const auto layer = std::make_shared<const F>(std::move(step));
        function_ = [layer](const NDArray& x) -> NDArray { return (*layer)(x); };
        layer_ = layer;
        copy_ = [](const Module& original) -> Step {
          if constexpr (std::is_copy_constructible_v<F>) return static_cast<const F&>(original);
          detail::refuse("a layer of a Sequential cannot be copied");
        };
      } else {
        function_ = std::move(step);
      }
    }

   private:
    friend Sequential;
    std::function<NDArray(const NDArray&)> function_;
    std::shared_ptr<const Module> layer_;
    Step (*copy_)(const Module&) = nullptr;
  };

  Sequential(std::initializer_list<Step> steps) : Sequential(std::vector<Step>(steps)) {}
  explicit Sequential(std::vector<Step> steps) : steps_(std::move(steps)) {
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if (const auto& layer = steps_[i].layer_)
        data_->add({.name = std::to_string(i), .child = layer->data_, .fixed_child = layer});
    }
    separate_with([](ModuleHandle& copy, std::vector<detail::ModuleData::Entry>& entries, detail::Cloning& cloning) {
      auto entry = entries.begin();
      for (Step& step : static_cast<Sequential&>(copy).steps_) {
        const std::shared_ptr<const Module> original = step.layer_;
        if (original == nullptr) continue;
        step = step.copy_(*original);
        cloning.separate(*step.layer_, *original);
        entry++->fixed_child = step.layer_;
      }
    });
  }

  NDArray forward(NDArray x) const {
    for (const Step& step : steps_) x = step.function_(x);
    return x;
  }

 private:
  std::vector<Step> steps_;
};

}  // namespace nn
}  // namespace ndtape
