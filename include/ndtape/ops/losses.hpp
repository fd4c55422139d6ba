#pragma once

// Every loss, in the namespace `loss`.

#include "ndtape/ops/classification_losses.hpp"
#include "ndtape/ops/regression_losses.hpp"
