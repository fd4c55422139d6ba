#include "ndtape/graph/recorder.hpp"

namespace ndtape::detail {

template GraphTracer* start_recording<>();

}  // namespace ndtape::detail
