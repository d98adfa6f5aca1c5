#include "text/grammar/number_range.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"

namespace sluice::grammar {
namespace {

// The nearest values below and above, which are equal if the number fits.
struct Rounded {
  Fixed down;
  Fixed up;
};

Rounded round_double(double value) {
  if (value < 0) {
    const Rounded magnitude = round_double(-value);
    return {-magnitude.up, -magnitude.down};
  }
  if (!(value < 1e19)) return {kFixedMax, kFixedMax + 1};
  std::array<char, 400> text;  // The smallest double has 324 places.
  const char* end = std::to_chars(text.begin(), text.end(), std::abs(value), std::chars_format::fixed).ptr;
  const char* at = text.data();
  Fixed result = 0;
  for (; at != end && *at != '.'; ++at) result = result * 10 + (*at - '0');
  if (at != end) ++at;
  for (int place = 0; place < kFixedDigits; ++place) result = result * 10 + (at != end ? *at++ - '0' : 0);
  return {result, at != end ? result + 1 : result};
}

Rounded round_number(const Json& number) {
  if (!number.is_number()) fail("it must be a number");
  if (number.is_number_float()) return round_double(number.get<double>());
  const Fixed whole = number.is_number_unsigned() ? Fixed{number.get<uint64_t>()} : Fixed{number.get<int64_t>()};
  if (whole >= kFixedOne) return {kFixedMax, kFixedMax + 1};
  return {whole * kFixedOne, whole * kFixedOne};
}

// The next double, because a nearer decimal would be read back as the bound itself.
Rounded step_past(const Json& bound, int direction) {
  const Rounded exact = round_number(bound);
  const double value = bound.get<double>();
  if (bound.is_number_integer() && std::abs(value) >= 0x1p53) {
    return {exact.down + direction * kFixedOne, exact.up + direction * kFixedOne};
  }
  return round_double(std::nextafter(value, direction * std::numeric_limits<double>::infinity()));
}

// Past kFixedMax, where zero is the only multiple left, it saturates.
Fixed least_common_multiple(Fixed a, Fixed b) {
  Fixed divisor = a;
  for (Fixed rest = b; rest != 0;) divisor = std::exchange(rest, divisor % rest);
  return a / divisor > kFixedMax / b ? kFixedMax + 1 : a / divisor * b;
}

}  // namespace

void NumberRange::raise_low(const Json& bound, bool exclusive) {
  low = std::max(low, (exclusive ? step_past(bound, 1) : round_number(bound)).up);
}

void NumberRange::lower_high(const Json& bound, bool exclusive) {
  high = std::min(high, (exclusive ? step_past(bound, -1) : round_number(bound)).down);
}

void NumberRange::require_multiple_of(const Json& divisor) {
  const Rounded value = round_number(divisor);
  if (value.down <= 0 || value.down != value.up) {
    fail("it must be above 0, with at most {} digits on each side of the point", kFixedDigits);
  }
  step = least_common_multiple(step, value.down);
}

NumberRange NumberRange::integers() const { return {low, high, least_common_multiple(step, kFixedOne)}; }

bool NumberRange::holds(const Json& number) const {
  const Rounded value = round_number(number);
  return (low == -kFixedMax || value.down >= low) && (high == kFixedMax || value.up <= high) &&
         (step == 1 || (value.down == value.up && value.down % step == 0));
}

bool NumberRange::has_magnitude(bool negative, Fixed least, Fixed most) const {
  least = std::max({least, negative ? -high : low, Fixed{negative ? 1 : 0}});
  most = std::min(most, negative ? -low : high);
  return least <= most && most - most % step >= least;
}

}  // namespace sluice::grammar
