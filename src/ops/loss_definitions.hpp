#pragma once

#include "ndtape/dispatch/dispatch.hpp"
#include "ndtape/ops/losses.hpp"

namespace ndtape::detail::ops {

/// The inputs of a loss are predictions, labels, and then those of the optional arrays that its attributes announce.
struct LossParams {
  bool has_weights = false;
  bool has_mask = false;
  ndtape::Reduction reduction = ndtape::Reduction::mean;
  Axes axes = all();
  void fields(Fields& field);
};

struct Loss : Definition {
  using Params = LossParams;
  static constexpr Arity arity{2, 4};
  static constexpr InputSet promoted = InputSet::only(0) | InputSet::only(1);
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
  static Shape shape(Inputs in, const Params& p);
};

struct L1Loss : Loss {
  static constexpr std::string_view name = "l1_loss";
  static NDArray compose(Inputs in, const Params& p);
};

struct MseLoss : Loss {
  static constexpr std::string_view name = "mse_loss";
  static NDArray compose(Inputs in, const Params& p);
};

struct MsleLoss : Loss {
  static constexpr std::string_view name = "msle_loss";
  static NDArray compose(Inputs in, const Params& p);
};

struct HingeLoss : Loss {
  static constexpr std::string_view name = "hinge_loss";
  static NDArray compose(Inputs in, const Params& p);
};

struct HuberLoss : Loss {
  static constexpr std::string_view name = "huber_loss";
  struct Params : LossParams {
    double delta = 1;
    void fields(Fields& field) {
      LossParams::fields(field);
      field("delta", delta);
    }
  };
  static Shape shape(Inputs in, const Params& p);
  static NDArray compose(Inputs in, const Params& p);
};

struct CosineLoss : Loss {
  static constexpr std::string_view name = "cosine_loss";
  struct Params : LossParams {
    int vector_axis = -1;
    void fields(Fields& field) {
      LossParams::fields(field);
      field("vector_axis", vector_axis);
    }
  };
  static Shape shape(Inputs in, const Params& p);
  static NDArray compose(Inputs in, const Params& p);
};

struct PoissonLoss : Loss {
  static constexpr std::string_view name = "poisson_loss";
  struct Params : LossParams {
    bool from_rates = false;
    void fields(Fields& field) {
      LossParams::fields(field);
      field("from_rates", from_rates);
    }
  };
  static NDArray compose(Inputs in, const Params& p);
};

struct BinaryCrossEntropy : Loss {
  static constexpr std::string_view name = "binary_cross_entropy";
  struct Params : LossParams {
    bool from_probabilities = false;
    double epsilon = 1e-5;
    void fields(Fields& field) {
      LossParams::fields(field);
      field("from_probabilities", from_probabilities);
      field("epsilon", epsilon);
    }
  };
  static Shape shape(Inputs in, const Params& p);
  static NDArray compose(Inputs in, const Params& p);
};

struct ClassLoss : Loss {
  static constexpr Arity arity{2, 6};
  static constexpr InputSet promoted = InputSet::only(0);
  struct Params : LossParams {
    bool has_class_weights = false;
    bool has_output_mask = false;
    double label_smoothing = 0;
    std::optional<std::int64_t> ignore_index = {};
    std::optional<int> class_axis = {};
    bool from_probabilities = false;
    double epsilon = 1e-10;
    void fields(Fields& field);
  };
  static Shape shape(Inputs in, const Params& p);
};

struct CrossEntropy : ClassLoss {
  static constexpr std::string_view name = "cross_entropy";
  static NDArray compose(Inputs in, const Params& p);
};

struct NllLoss : ClassLoss {
  static constexpr std::string_view name = "nll_loss";
  static NDArray compose(Inputs in, const Params& p);
};

struct KlDivergence : ClassLoss {
  static constexpr std::string_view name = "kl_divergence";
  static Shape shape(Inputs in, const Params& p);
  static NDArray compose(Inputs in, const Params& p);
};

/// The cross entropy of each row of logits [N, C] against class indices [N], or the mean of those, in one kernel.
struct SoftmaxLoss : Definition {
  static constexpr std::string_view name = "softmax_loss";
  static constexpr Arity arity{2};
  static constexpr InputSet promoted = InputSet::only(0);
  static constexpr Kinds accepts = floats;
  static constexpr bool needs_float = true;
  struct Params {
    bool mean = false;
    void fields(Fields& field) { field("mean", mean); }
  };
  static Shape shape(Inputs in, const Params& p);
  static NDArray gradient(const NDArray& g, Input<0> logits, Input<1> labels, const Params& p);
};

/// From logits, class indices and the loss's upstream gradient a: a (softmax(logits) - one_hot(labels)), divided by N
/// for a mean. Rows in which a is 0 are 0, whatever their logits.
struct SoftmaxLossGradient : SoftmaxLoss {
  static constexpr std::string_view name = "softmax_loss_gradient";
  static constexpr Arity arity{3};
  static constexpr InputSet promoted = InputSet::only(0) | InputSet::only(2);
  static Shape shape(Inputs in, const Params& p);
  static NDArray gradient(const NDArray& g, Input<0> logits, Input<2> a, const Params& p);
  static NDArray gradient2(const NDArray& g, Input<0> logits, Input<1> labels, const Params& p);
};

using LossOps = OpList<L1Loss, MseLoss, MsleLoss, HingeLoss, HuberLoss, CosineLoss, PoissonLoss, BinaryCrossEntropy,
                       CrossEntropy, NllLoss, KlDivergence, SoftmaxLoss, SoftmaxLossGradient>;

}  // namespace ndtape::detail::ops
