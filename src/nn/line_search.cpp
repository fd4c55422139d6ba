#include "nn/line_search.hpp"

namespace ndtape::detail::minimizing {
namespace {

/// The minimum of the cubic through two points, kept clear of both, or else the middle.
double between(const Point& a, const Point& b) {
  const double width = b.distance - a.distance, bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::copysign(std::sqrt(bend * bend - a.slope * b.slope), width);
  const double share = 1 - (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  return a.distance + width * (std::isfinite(share) ? std::clamp(share, 0.1, 0.9) : 0.5);
}

}  // namespace

std::optional<Point> search_line(Objective& objective, Point start, const NDArray& direction, double distance) {
  start.distance = 0;
  start.slope = dot(start.gradient, direction);
  Point low = start;
  std::optional<Point> high;
  for (int trial = 0; trial < 50 && start.slope < 0; ++trial) {
    Point next = objective.at(start.x + direction * distance);
    next.distance = distance;
    next.slope = dot(next.gradient, direction);
    if (all(next.x == low.x)) {
      if (high) break;
    } else if (next.loss > start.loss + 1e-4 * distance * start.slope || next.loss > low.loss) {
      high = next;
    } else if (std::abs(next.slope) <= -0.9 * start.slope) {
      return next;
    } else {
      if (next.slope * (distance - low.distance) >= 0) high = low;
      low = next;
    }
    distance = high ? between(low, *high) : 4 * distance;
  }
  return low.loss < start.loss ? std::optional(low) : std::nullopt;
}

std::optional<Point> probe_line(Objective& objective, const NDArray& from, const NDArray& direction, double bound) {
  std::optional<Point> best;
  for (int k = 0; k < 24; ++k) {
    const Point next = objective.at(from + direction * std::ldexp(1.0, -k));
    if (next.loss < (best ? best->loss : bound)) {
      best = next;
    } else if (best) {
      break;
    }
  }
  return best;
}

std::optional<Point> search_downhill(Objective& objective, const Point& point) {
  const auto slope = norm2(point.gradient).item<double>(), length = norm2(point.x).item<double>();
  double distance = length > 0 ? length : 1;
  if (point.loss != 0) distance = std::min(distance, std::abs(point.loss) / slope);
  return search_line(objective, point, point.gradient / -slope, distance);
}

}  // namespace ndtape::detail::minimizing
