#include "ndtape/autodiff/custom_op.hpp"

#include "ndtape/autodiff/checkpoint.hpp"

namespace ndtape::detail {

template Op make_custom_op<>(std::string_view, ForwardFunction, BackwardFunction, const CustomOpOptions&, bool);
template Arrays run_checkpointed<>(const SharedFunction&, const Arrays&);

}  // namespace ndtape::detail
