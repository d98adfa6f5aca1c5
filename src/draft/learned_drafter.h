#pragma once

#include "draft/drafter.h"
#include "model/decoder.h"

namespace sluice {

// What a learned drafter is made from.
struct DrafterParts {
  const ModelSource& source;
  Backend& backend;
  const StateLayout& layout;
  ExpertStore* store;  // For its own experts, if it has any.
  EmbeddingPlace table_place;
  Decoder& model;
  Timeline& timeline;
};

// A small model whose attention reads a context made from the large model's residual stream: `fc` of some taps of it.
class LearnedDrafter : public Drafter, public Follower {
 public:
  static std::unique_ptr<LearnedDrafter> load(const DrafterParts& parts);
  // Fails unless `drafter` was made for a model of this shape.
  static void check_fit(const ModelSource& drafter, const ModelConfig& model);
  // Of the back end's memory: to follow a pass, and to draft.
  static size_t following_bytes(const ModelConfig& drafter, const Backend& backend, int rows);
  static size_t drafting_bytes(const ModelConfig& drafter, const Backend& backend);

  double expected_acceptance() const final;
  size_t workspace_bytes() const final { return drafting_bytes(config_, backend_); }
  void start(const Pass& pass, std::byte* memory) final;

 protected:
  struct FollowingBuffers {
    FollowingBuffers(const ModelConfig& config, const Backend& backend, int rows, std::byte* base);

    Rows context;  // Of all the pass's rows. The others hold one slice.
    Rows input;
    Rows keys;
    Rows rotation;
    std::byte* scratch;
    size_t bytes;
  };

  struct DraftingBuffers {
    DraftingBuffers(const ModelConfig& config, const Backend& backend, std::byte* base);

    Workspace layers;
    Rows branch;
    Rows convolved;
    Rows kernels;
    size_t bytes;
  };

  explicit LearnedDrafter(const DrafterParts& parts);

  const Weights& weights() const { return layers_.weights(); }
  // The columns of `fc` that one tap meets.
  Projection fc_part(int index) const;
  // Calls `step` with the first row and the count of each piece that the following buffers hold.
  void for_each_slice(int first_row, int rows, FunctionRef<void(int, int)> step) const;
  // Starts operations on one segment, whose rows lie at the start of the following buffers.
  void begin_slice(Path path, Segment segment);
  // Writes what every layer caches of `input`.
  void store_keys(const Segment& segment, Rows input);
  void write_rotation(Rows rotation, int first_position);

  const ModelConfig& config_;
  Backend& backend_;
  Decoder& model_;
  Timeline& timeline_;
  Layers layers_;
  std::optional<FollowingBuffers> following_;

 private:
  ModelConfig keys_only_;
  Rotary rotary_;
  std::vector<Projection> key_projections_;  // By layer.
};

std::unique_ptr<LearnedDrafter> load_mtp_drafter(const DrafterParts& parts);
std::unique_ptr<LearnedDrafter> load_block_drafter(const DrafterParts& parts);

}  // namespace sluice
