#include "backend/vulkan/profile.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"

namespace sluice::vulkan {
namespace {

constexpr uint32_t kQueries = 8192;

}  // namespace

Profile::Profile(const Context& context, Stream& stream)
    : context_(context), stream_(stream), queries_(context, context.vk.DestroyQueryPool) {
  if (context.adapter.tick_nanoseconds == 0)
    fail("{} has no clock for SLUICE_VULKAN_PROFILE to read", context.adapter.name);
  check(queries_.create(context.vk.CreateQueryPool,
                        VkQueryPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                              .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                              .queryCount = kQueries}),
        "starting");
}

Profile::~Profile() {
  try {
    collect();
    std::vector<std::pair<std::string, Sum>> rows(sums_.begin(), sums_.end());
    std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.microseconds; });
    fmt::print(stderr, "{:>10} {:>8} {:>10}  first kernel and its workgroups\n", "ms", "stages", "us each");
    for (const auto& [name, sum] : rows) {
      fmt::print(stderr, "{:10.2f} {:8} {:10.1f}  {}\n", sum.microseconds / 1000, sum.stages,
                 sum.microseconds / sum.stages, name);
    }
  } catch (const std::exception&) {
    // A lost GPU has been reported already.
  }
}

void Profile::begin_stage(std::string name) {
  if (2 * names_.size() == kQueries) collect();
  if (names_.empty()) context_.vk.CmdResetQueryPool(stream_.commands(), queries_, 0, kQueries);
  write_timestamp(2 * names_.size());
  names_.push_back(std::move(name));
  is_in_stage_ = true;
}

void Profile::end_stage() {
  if (std::exchange(is_in_stage_, false)) write_timestamp(2 * names_.size() - 1);
}

void Profile::write_timestamp(size_t query) {
  context_.vk.CmdWriteTimestamp(stream_.commands(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries_,
                                static_cast<uint32_t>(query));
}

void Profile::collect() {
  if (names_.empty()) return;
  end_stage();
  stream_.finish();
  std::vector<uint64_t> ticks(2 * names_.size());
  check(context_.vk.GetQueryPoolResults(context_.device, queries_, 0, static_cast<uint32_t>(ticks.size()),
                                        sizeof(uint64_t) * ticks.size(), ticks.data(), sizeof(uint64_t),
                                        VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "reading its clock");
  for (size_t i = 0; i < names_.size(); ++i) {
    Sum& sum = sums_[names_[i]];
    ++sum.stages;
    sum.microseconds += static_cast<double>(ticks[2 * i + 1] - ticks[2 * i]) * context_.adapter.tick_nanoseconds / 1000;
  }
  names_.clear();
}

}  // namespace sluice::vulkan
