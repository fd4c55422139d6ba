#include <thread>

#include <pybind11/embed.h>
#include <pybind11/stl.h>

#include "io/archives.hpp"
#include "ndtape/interop/pybind11.hpp"
#include "ndtape/minimal.hpp"

namespace ndtape::test {
namespace {

namespace py = pybind11;
using testing::HasSubstr;

class Python : public testing::Test {
 protected:
  // NumPy cannot be loaded twice in one process.
  static void SetUpTestSuite() {
    if (Py_IsInitialized() == 0) py::initialize_interpreter();
    py::exec("import numpy as np, weakref");
  }
  static NDArray from(const char* expression) { return py::eval(py::str(expression)).cast<NDArray>(); }
};

TEST_F(Python, SeesEveryDtypeAndLayoutWithoutACopy) {
  for (const auto& [name, x] : every_kind_of_array(false)) {
    const py::object array = py::cast(x);
    EXPECT_EQ(py::str(array.attr("dtype")).cast<std::string>(),
              x.dtype() == DType::boolean ? "bool" : to_string(x.dtype()));
    EXPECT_EQ(array.attr("tobytes")().cast<std::string>(), bytes_of(x)) << name;
    const auto back = array.cast<NDArray>();
    EXPECT_EQ(back.shape(), x.shape());
    EXPECT_EQ(bytes_of(back), bytes_of(x)) << name;
    EXPECT_TRUE(x.size() == 0 || detail::raw(back).bytes() == detail::raw(x).bytes()) << name;
  }
}

TEST_F(Python, AnyByteButZeroIsTrueInEitherSidesMemory) {
  EXPECT_THAT(sum(from("np.array([255, 0, 2], 'u1').view(bool)")), Are({2}));
  const NDArray own = zeros({3}, DType::boolean);
  run_python("x.view('u1')[1:] = 255", {{"x", own}}, {});
  EXPECT_THAT(sum(own), Are({2}));
}

TEST_F(Python, NamedArraysAreADict) {
  const py::object arrays = py::cast(NamedArrays{{"x", counting({2})}});
  EXPECT_TRUE(py::isinstance<py::dict>(arrays));
  EXPECT_THAT(arrays.cast<NamedArrays>().at("x"), Are({0, 1}));
}

TEST_F(Python, WritesGoBothWays) {
  const NDArray x = counting({2, 2});
  const NDArray y = run_python("x[0] = 7\ny = x.T[::-1]", {{"x", x}}, {"y"}).at("y");
  y(0, 1) = -1;
  EXPECT_THAT(x, Are({7, 7, 2, -1}));
}

TEST_F(Python, ReadOnlyMemoryStaysSo) {
  const double fixed[] = {1, 2};
  const NDArray watched = counting({2});
  Tape tape;
  tape.watch(watched);
  for (const NDArray& x : {borrow(fixed, {2}), broadcast_to(scalar(1.0), {2}), watched}) {
    for (const char* code : {"x[0] = 5", "x.flags.writeable = True"})
      EXPECT_THAT(error_of([&] { run_python(code, {{"x", x}}, {}); }), Says("run_python", "ValueError"));
  }
  EXPECT_THAT(error_of([] { from("np.frombuffer(b'12345678')") += 1; }), HasSubstr("read-only"));
}

TEST_F(Python, WhatCannotBeViewedIsCopiedAndReadOnly) {
  for (const char* expression : {"[1, 2]", "np.array([1, 2], '>f4')", "np.array([(0, 1), (0, 2)], 'i1,f8')['f1']",
                                 "np.array([(1, 0), (2, 0)], 'f8,i4')['f0']"}) {
    const NDArray x = from(expression);
    EXPECT_THAT(x, Are({1, 2})) << expression;
    EXPECT_THAT(error_of([&] { x += 1; }), HasSubstr("read-only"));
  }
  EXPECT_THAT(from("2.5"), Are({}, {2.5}));
  EXPECT_FALSE(from("None").defined());
}

TEST_F(Python, WhatIsNoArrayOfNumbersIsRefused) {
  for (const char* expression :
       {"'text'", "np.array([{}])", "np.ma.array([1, 2], mask=[0, 1])", "np.array([1], 'M8[s]')"})
    EXPECT_THROW(from(expression), py::cast_error) << expression;
  EXPECT_THAT(error_of([] { py::cast(zeros({1}, DType::bfloat16)); }), HasSubstr("bfloat16"));
}

TEST_F(Python, EachSideKeepsTheOthersMemoryAlive) {
  py::exec("a = np.arange(3.0)\nalive = weakref.ref(a)");
  NDArray x = from("a");
  py::exec("del a");
  EXPECT_THAT(x, Are({0, 1, 2}));
  EXPECT_FALSE(py::eval("alive()").is_none());
  {
    const py::gil_scoped_release unlocked;
    std::thread([&] { x = NDArray(); }).join();
  }
  EXPECT_TRUE(py::eval("alive()").is_none());

  double memory = 4;
  bool freed = false;
  py::globals()["b"] = py::cast(borrow(&memory, {1}, [&](double*) { freed = true; }))[py::slice(0, 1, 1)];
  EXPECT_FALSE(freed);
  py::exec("del b");
  EXPECT_TRUE(freed);
}

TEST_F(Python, ErrorsCrossInBothDirections) {
  EXPECT_THAT(error_of([] { run_python("1 / 0", {}, {}); }), Says("run_python", "ZeroDivisionError"));
  EXPECT_THAT(error_of([] { run_python("y =", {}, {}); }), Says("run_python", "SyntaxError"));
  EXPECT_THAT(error_of([] { run_python("raise SystemExit", {}, {}); }), Says("run_python", "SystemExit"));
  EXPECT_THAT(error_of([] { run_python("pass", {}, {"y"}); }), Says("run_python", "no variable \"y\""));
  EXPECT_THAT(error_of([] { run_python("y = 'a'", {}, {"y"}); }), Says("run_python", "\"y\" is no plain array"));
  py::globals()["product"] = py::cpp_function([](const NDArray& a, const NDArray& b) { return matmul(a, b); });
  EXPECT_THAT([] { py::exec("product([1.0], [1.0, 2.0])"); },
              testing::ThrowsMessage<py::error_already_set>(HasSubstr("RuntimeError: matmul")));
  EXPECT_THAT(from("product([1.0, 3.0], [1.0, 2.0])"), Are({7}));
}

}  // namespace
}  // namespace ndtape::test
