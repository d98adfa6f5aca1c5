#pragma once

#include <algorithm>

#include "base/stopwatch.h"

namespace sluice {

// How much of its time the engine has lately spent waiting for the disk.
class WaitShare {
 public:
  double value() const { return waited_ / elapsed_; }

  void note_wait(double seconds) { waited_in_layer_ += seconds; }
  void note_layer() {
    elapsed_ = kMemory * elapsed_ + std::min(layer_.seconds(), kLongestLayerSeconds + waited_in_layer_);
    waited_ = kMemory * waited_ + waited_in_layer_;
    layer_ = {};
    waited_in_layer_ = 0;
  }

 private:
  static constexpr double kMemory = 0.99;
  static constexpr double kLongestLayerSeconds = 0.05;  // A pause between requests says nothing about the disk.

  double waited_ = 0, elapsed_ = 1e-3;
  Stopwatch layer_;
  double waited_in_layer_ = 0;
};

}  // namespace sluice
