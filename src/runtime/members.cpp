// NDArray's members that are ops.

#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/logic.hpp"
#include "ndtape/ops/rounding.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape {
namespace {

namespace ops = detail::ops;

template <class Def> const NDArray& update(const NDArray& target, const Operand& other) {
  const Operand operands[] = {target, other};
  detail::dispatch_into(detail::op_of<Def>(), {&target, 1}, operands, &detail::OwnedParams::nothing);
  return target;
}

}  // namespace

NDArray NDArray::copy(Order order) const {
  if (order == Order::c) return detail::apply<ops::Copy>(*this);
  return detail::on_behalf_of("copy", [&] { return transpose(transpose(*this).copy()); });
}

NDArray NDArray::contiguous() const { return defined() && is_contiguous() && !is_stale() ? *this : copy(); }

NDArray NDArray::astype(DType dtype) const { return detail::apply_with<ops::AsType>({dtype}, *this); }

const NDArray& NDArray::assign(Operand source) const {
  detail::on_behalf_of("assign", [&] { detail::dispatch_assign(*this, source); });
  return *this;
}

const NDArray& NDArray::operator+=(Operand other) const { return update<ops::Add>(*this, other); }
const NDArray& NDArray::operator-=(Operand other) const { return update<ops::Subtract>(*this, other); }
const NDArray& NDArray::operator*=(Operand other) const { return update<ops::Multiply>(*this, other); }
const NDArray& NDArray::operator/=(Operand other) const { return update<ops::Divide>(*this, other); }
const NDArray& NDArray::operator%=(Operand other) const { return update<ops::Remainder>(*this, other); }
const NDArray& NDArray::operator&=(Operand other) const { return update<ops::BitwiseAnd>(*this, other); }
const NDArray& NDArray::operator|=(Operand other) const { return update<ops::BitwiseOr>(*this, other); }
const NDArray& NDArray::operator^=(Operand other) const { return update<ops::BitwiseXor>(*this, other); }
const NDArray& NDArray::operator<<=(Operand other) const { return update<ops::BitwiseLeftShift>(*this, other); }
const NDArray& NDArray::operator>>=(Operand other) const { return update<ops::BitwiseRightShift>(*this, other); }

}  // namespace ndtape
