#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "formats/layout/ngram_hash.h"
#include "formats/layout/retrieval_spec.h"
#include "formats/layout/specs.h"
#include "formats/layout/tensor.h"

namespace sluice {

class LearnedDrafter;
class Network;
class Tensors;
struct DrafterParts;

constexpr int kMaxPositions = 1 << 24;
constexpr int kMaxVocabulary = 1 << 22;
constexpr float kMaxYarnFactor = 64;

// Drafters are models too, which borrow the embedding table and the head of the model that they draft for.
enum class ModelRole : uint8_t { kModel, kMtpHead, kBlockDraft };

// What must be known of a learned drafter before it is loaded.
struct DrafterSpec {
  std::string kind;           // As reports name it.
  std::string fc = "fc";      // The matrix that takes in the model's hidden states.
  int rows = 1;               // That it drafts in one pass.
  int target_layers = 0;      // Of the model that it was made for; 0 for any.
  int last_tapped_layer = 0;  // Of the model's layers whose output it reads.
  int spare_width = 0;        // Of the rows that it needs beside its layers' own.
  int carried_floats = 0;     // That it keeps in a sequence's recurrent state.
  std::function<std::unique_ptr<LearnedDrafter>(const DrafterParts&)> load;
};

// A model as its family describes it, from config.json.
struct ModelConfig {
  std::string model_type;
  ModelRole role = ModelRole::kModel;
  std::string dialect;          // The name of its chat markup, in chat/dialects.
  std::string sampling_advice;  // The name of its makers' advice, for a checkpoint that has none of its own.
  int hidden_size = 0;
  int vocabulary = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float logit_scale = 1;
  bool tied_embeddings = false;
  bool stores_gains_less_one = false;  // In its original checkpoints; most conversions add the 1.
  // If not empty, a checkpoint has added the 1 exactly if it lacks this matrix.
  std::string mark_of_gains_less_one;
  bool may_have_mtp_head = false;
  // Fields of config.json, each with the tensor of whole numbers in which a checkpoint may hold it.
  std::vector<std::pair<std::string, std::string>> stored_lists;
  RopeSpec rope;
  MoeShape moe;
  StreamsShape streams;
  NgramHash ngrams;
  std::vector<LayerSpec> layers;
  DrafterSpec drafter;
  std::optional<RetrievalSpec> retrieval;
  std::optional<EncoderShape> encoder;  // Then the model runs on a TextEncoder, and has no `build`.

  // Declares the tensors and returns the layers that compute with them.
  std::function<std::unique_ptr<Network>(const Tensors&)> build;
  // What it declares, as yet without formats.
  std::vector<Tensor> tensors;
  std::vector<ExpertSpellings> experts;  // By layer.

  bool has_streams() const { return streams.count > 1; }
  int residual_width() const { return streams.count * hidden_size; }

  // Such as count_layers(&LayerSpec::delta_net).
  int count_layers(auto LayerSpec::*part) const {
    return std::ranges::count_if(layers, [&](const LayerSpec& layer) { return static_cast<bool>(layer.*part); });
  }
  // That part of the first layer that has it; all zeros if none does.
  template <class Shape>
  Shape first(std::optional<Shape> LayerSpec::*part) const {
    for (const LayerSpec& layer : layers) {
      if (const std::optional<Shape>& shape = layer.*part) return *shape;
    }
    return {};
  }
  int total_experts() const { return count_layers(&LayerSpec::routed) * moe.experts; }

  void stretch_context(const Yarn& settings) {
    rope.yarn = settings;
    const double stretched = std::min<double>(kMaxPositions, double{settings.factor} * settings.trained_positions);
    max_positions = std::max(max_positions, static_cast<int>(stretched));
  }
};

}  // namespace sluice
