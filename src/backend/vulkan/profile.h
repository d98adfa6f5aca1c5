#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/vulkan/stream.h"

namespace sluice::vulkan {

// Times stages on the GPU's own clock, and prints their sums when it ends. A stage is the kernels between two barriers.
class Profile {
 public:
  Profile(const Context& context, Stream& stream);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  // Before the stage's barrier. Stages of one name are added up.
  void begin_stage(std::string name);
  void end_stage();

 private:
  struct Sum {
    int stages = 0;
    double microseconds = 0;
  };

  void write_timestamp(size_t query);
  void collect();

  const Context& context_;
  Stream& stream_;
  Owned<VkQueryPool> queries_;
  std::vector<std::string> names_;  // Of the stages that have two queries each.
  bool is_in_stage_ = false;
  std::map<std::string, Sum> sums_;
};

}  // namespace sluice::vulkan
