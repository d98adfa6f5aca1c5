#include "model/cpu_experts.h"

#include <random>

#include "backend/cpu/cpu_backend.h"
#include "engine/miss_costs.h"
#include "formats/open_model.h"
#include "model/pass_layout.h"
#include "support/unit.h"

namespace sluice {
namespace {

// A second CPU back end stands in for the GPU, so the bits must agree.
TEST(CpuExperts, FillTheRowsThatTheBackEndWouldAndNoOthers) {
  const std::unique_ptr<ModelSource> source = open_model(SLUICE_DEMO_CHECKPOINT);
  const ModelConfig& config = source->config();
  const ExpertLayout& layout = source->expert_layout(0);
  HostRegion blobs(2 * layout.bytes);
  blobs.resize(2 * layout.bytes);
  const std::vector<ExpertView> experts{{3, blobs.data()}, {1, blobs.data() + layout.bytes}};
  source->read_expert(0, 3, blobs.data());
  source->read_expert(0, 1, blobs.data() + layout.bytes);

  const std::unique_ptr<Backend> gpu = make_cpu_backend(1, ""), cpu = make_cpu_backend(2, "");
  const PassShape shape{CpuExperts::kMostRows};
  const size_t bytes = Workspace(config, *gpu, shape, nullptr).bytes;
  HostRegion memory(bytes);
  memory.resize(bytes);
  const Workspace buffers(config, *gpu, shape, memory.data());
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (const Rows& rows : {buffers.normed, buffers.routing.logits})
    std::generate(rows.values, rows.row(rows.count), [&] { return normal(random); });
  for (int row = 0; row < 21; ++row) buffers.routing.logits.row(row)[3] = 9;  // Several groups of rows for one expert.
  gpu->begin(Path::kDecode, {}, config, buffers.size, buffers.scratch);
  gpu->copy(buffers.normed, buffers.normed);
  gpu->route(buffers.routing);

  const Rows& parts = buffers.parts;
  const auto parts_after = [&](FunctionRef<void()> compute) {
    std::fill(parts.values, parts.row(parts.count), 7.0F);
    compute();
    return std::vector(parts.values, parts.row(parts.count));
  };
  const std::vector<float> wanted =
      parts_after([&] { gpu->experts(layout, {experts}, buffers.routing, buffers.normed, parts); });
  CpuExperts helper(config, *gpu, *cpu);
  helper.fetch_inputs({buffers.routing.experts, static_cast<size_t>(parts.count)}, buffers.normed);
  EXPECT_TRUE(parts_after([&] { helper.compute(layout, experts, parts); }) == wanted);
  EXPECT_NE(wanted[0], 7.0F);
}

TEST(MissCosts, TheCpuTakesMissesOnlyWhereItIsQuickerAndNeverAll) {
  const auto share = [](double copying, double computing) { return MissCosts{copying, computing}.cpu_share(); };
  EXPECT_EQ(share(1, 2), 0);
  EXPECT_EQ(share(1, 1), 0);
  EXPECT_EQ(share(3, 1), 0.75);
  EXPECT_EQ(share(100, 1), 0.875);
}

}  // namespace
}  // namespace sluice
