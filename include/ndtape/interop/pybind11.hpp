#pragma once

// Lets pybind11 pass NDArray as numpy.ndarray. Include it in every file that binds or casts one.
// It speaks NumPy's array interface, not its C API, and so works with NumPy 1 and 2 alike.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <pybind11/pybind11.h>

#include "ndtape/core/named_arrays.hpp"
#include "ndtape/interop/exported.hpp"

namespace ndtape {
namespace detail {

/// Such as "f4", without a byte order. Empty for bfloat16, which NumPy lacks.
inline std::string numpy_type(DType dtype) {
  if (dtype == DType::bfloat16) return {};
  const char kind = is_floating(dtype)   ? 'f'
                    : is_complex(dtype)  ? 'c'
                    : is_unsigned(dtype) ? 'u'
                    : is_integer(dtype)  ? 'i'
                                         : 'b';
  return kind + std::to_string(item_size(dtype));
}

/// Holds a Python object for an array, whose last view may go on any thread, or after the interpreter has.
struct PythonLender final : Lender {
  explicit PythonLender(pybind11::object lent) : object(lent.release().ptr()) {}
  ~PythonLender() override {
    if (Py_IsInitialized() == 0) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(object);
    PyGILState_Release(state);
  }
  PyObject* object;
};

/// A view of a numpy.ndarray, or nothing where no NDArray can describe its memory.
inline std::optional<NDArray> view_of_numpy(const pybind11::object& array, bool read_only) {
  if (!array.attr("dtype").attr("isnative").cast<bool>() || !array.attr("flags").attr("aligned").cast<bool>())
    return {};
  const pybind11::dict interface = array.attr("__array_interface__");
  const std::string type = interface["typestr"].cast<std::string>().substr(1);
  for (int i = 0; i < dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (numpy_type(dtype) != type) continue;
    Shape shape;
    Strides strides;
    for (const pybind11::handle size : array.attr("shape")) shape.push_back(size.cast<std::int64_t>());
    for (const pybind11::handle stride : array.attr("strides")) {
      const auto bytes = stride.cast<std::int64_t>();
      if (bytes % item_size(dtype) != 0) return {};
      strides.push_back(bytes / item_size(dtype));
    }
    const pybind11::tuple data = interface["data"];
    return borrow_memory(PyLong_AsVoidPtr(data[0].ptr()), dtype, read_only || data[1].cast<bool>(), shape, &strides,
                         new PythonLender(array));
  }
  return {};
}

inline std::optional<NDArray> from_numpy(pybind11::handle source, bool may_copy) {
  namespace py = pybind11;
  const py::module_ numpy = py::module_::import("numpy");
  // Its memory alone would bring back the entries that it hides.
  if (py::isinstance(source, numpy.attr("ma").attr("MaskedArray"))) return {};
  if (py::isinstance(source, numpy.attr("ndarray"))) {
    if (auto view = view_of_numpy(py::reinterpret_borrow<py::object>(source), false)) return view;
  }
  if (!may_copy) return {};
  try {
    const py::object array = numpy.attr("asarray")(source);
    // Read-only, because the caller would never see a write to the copy.
    return view_of_numpy(array.attr("astype")(array.attr("dtype").attr("newbyteorder")("=")), true);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError)) throw;
    return {};
  }
}

inline pybind11::object to_numpy(const NDArray& x) {
  namespace py = pybind11;
  using namespace py::literals;
  constexpr std::string_view caller = "to NumPy";
  if (!x.defined()) return py::none();
  if (x.dtype() == DType::bfloat16) fail(caller, "NumPy has no bfloat16; astype() converts");
  auto* const memory = new Exported(export_memory(caller, x, Access::write_if_possible));
  const py::capsule owner(memory, [](void* held) { delete static_cast<Exported*>(held); });
  const RawArray& view = memory->view;
  py::list shape, strides;
  for (const std::int64_t size : view.shape) shape.append(size);
  for (const std::int64_t stride : view.strides) strides.append(stride * item_size(view.dtype));
  // NumPy takes a null address for no data at all, and an empty array may have one.
  const auto address = reinterpret_cast<std::uintptr_t>(view.size > 0 ? static_cast<void*>(view.bytes()) : memory);
  const py::dict interface("version"_a = 3, "typestr"_a = "=" + numpy_type(view.dtype), "shape"_a = py::tuple(shape),
                           "strides"_a = py::tuple(strides), "data"_a = py::make_tuple(address, !memory->writable));
  const py::object base =
      py::module_::import("types").attr("SimpleNamespace")("__array_interface__"_a = interface, "owner"_a = owner);
  return py::module_::import("numpy").attr("asarray")(base);
}

}  // namespace detail

/// Runs Python statements in a running interpreter, with `inputs` as NumPy arrays under their names, and returns the
/// variables named in `outputs`. A Python exception becomes an Error that holds its type, message and traceback.
inline NamedArrays run_python(const std::string& code, const NamedArrays& inputs,
                              const std::vector<std::string>& outputs) {
  namespace py = pybind11;
  constexpr std::string_view caller = "run_python";
  if (Py_IsInitialized() == 0) detail::fail(caller, "Python is not running; make a pybind11::scoped_interpreter first");
  const py::gil_scoped_acquire gil;
  try {
    const py::dict scope;
    for (const auto& [name, x] : inputs) scope[py::str(name)] = detail::to_numpy(x);
    py::module_::import("builtins").attr("exec")(code, scope);
    NamedArrays results;
    for (const std::string& name : outputs) {
      if (!scope.contains(name)) detail::refuse("the code sets no variable \"{}\"", name);
      const std::optional<NDArray> x = detail::from_numpy(scope[py::str(name)], true);
      if (!x) detail::refuse("the variable \"{}\" is no plain array of numbers", name);
      results.emplace(name, *x);
    }
    return results;
  } catch (const py::error_already_set& error) {
    detail::fail(caller, "{}", error.what());
  } catch (const Error& error) {
    throw Error(caller, error.cause());
  }
}

}  // namespace ndtape

template <> struct pybind11::detail::type_caster<ndtape::NDArray> {
  PYBIND11_TYPE_CASTER(ndtape::NDArray, const_name("numpy.ndarray"));

  bool load(handle source, bool convert) {
    std::optional<ndtape::NDArray> x =
        source.is_none() ? ndtape::NDArray() : ndtape::detail::from_numpy(source, convert);
    if (x) value = std::move(*x);
    return x.has_value();
  }

  static handle cast(const ndtape::NDArray& x, return_value_policy, handle) {
    return ndtape::detail::to_numpy(x).release();
  }
};

template <> struct pybind11::detail::type_caster<ndtape::NamedArrays> {
  PYBIND11_TYPE_CASTER(ndtape::NamedArrays, const_name("dict[str, numpy.ndarray]"));

  bool load(handle source, bool convert) {
    if (!isinstance<dict>(source)) return false;
    for (const auto [name, array] : reinterpret_borrow<dict>(source)) {
      type_caster<ndtape::NDArray> x;
      if (!isinstance<str>(name) || !x.load(array, convert)) return false;
      value.insert_or_assign(name.cast<std::string>(), cast_op<ndtape::NDArray&>(x));
    }
    return true;
  }

  static handle cast(const ndtape::NamedArrays& arrays, return_value_policy, handle) {
    dict result;
    for (const auto& [name, x] : arrays) result[str(name)] = ndtape::detail::to_numpy(x);
    return result.release();
  }
};
