#pragma once

#include "cli/doctor/checkup.h"

namespace sluice::cli {

// Something that holds this machine back.
struct Finding {
  std::string id;  // For programs.
  std::string problem, way_out;
};

std::vector<Finding> diagnose(const Checkup& checkup);

}  // namespace sluice::cli
