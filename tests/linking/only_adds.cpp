#include "ndtape/minimal.hpp"

int main() {
  const ndtape::NDArray a = ndtape::ones({2});
  return ndtape::sum(a + a).item<int>() == 4 ? 0 : 1;
}
