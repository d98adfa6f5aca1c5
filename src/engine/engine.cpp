#include "engine/engine.h"

#include <algorithm>

#include "base/error.h"
#include "draft/learned_drafter.h"

namespace sluice {
namespace {

constexpr int kShortestResidentChunk = 128;
constexpr double kForcedCpuShare = 0.5;

}  // namespace

Engine::Engine(const ModelSource& source, Placement placement, const EngineOptions& options)
    : source_(source),
      placement_(std::move(placement)),
      plan_(placement_.plan),
      device_(*placement_.device),
      state_layout_(source.config(), plan_.kv_type, drafter_config()),
      max_rows_(std::max(plan_.chunk_rows, options.sequences)),
      timeline_(options.trace_file),
      pool_(options.pool ? options.pool : std::make_shared<MemoryPool>(plan_)),
      make_way_(options.make_way),
      memory_(pool_, {source.config(), drafter_config(), device_, plan_, sequences_},
              {{max_rows_}, {kMostCheckedRows, true}}) {
  for (int i = 0; i < options.sequences; ++i) sequences_.emplace_back(device_, state_layout_, plan_.context);
  if (plan_.total_experts > 0) open_experts(options);
  // Loading the dense weights leaves the other cores idle.
  const std::jthread while_loading = experts_ ? experts_->touch_empty_cache() : std::jthread();
  decoder_ = std::make_unique<Decoder>(LayerContext{source, device_, state_layout_, experts_.get(), timeline_},
                                       *placement_.threads, plan_.embedding_place);
  if (placement_.drafting.learned) load_drafter(options);
  device_.finish();
}

Engine::~Engine() = default;

void Engine::open_experts(const EngineOptions& options) {
  const ExpertRunner::Settings settings{
      .slots = memory_.slots(),
      .ram_slots = memory_.ram_slots(),
      .preload = options.preload,
      .cpu = placement_.cpu_beside_gpu.get(),
      .least_cpu_share = options.cpu_experts == CpuExpertsChoice::kOn ? kForcedCpuShare : 0,
      .most_slots = std::max(plan_.min_slots, plan_.max_slots),
      .most_ram_slots = plan_.ram_slots};
  experts_ = std::make_unique<ExpertRunner>(source_, device_, *placement_.threads, settings, &timeline_);
  memory_.manage(*experts_);
}

// One that nobody asked for must not keep the model from running. Its room in the plan then stays empty.
void Engine::load_drafter(const EngineOptions& options) try {
  const ModelSource& source = *placement_.drafting.learned;
  const ModelConfig& config = source.config();
  if (config.total_experts() > 0) {
    const ExpertRunner::Settings settings{plan_.drafter_slots, config.moe.per_token, options.preload};
    drafter_experts_ = std::make_unique<ExpertRunner>(source, device_, *placement_.threads, settings, nullptr);
  }
  drafter_ = config.drafter.load(
      {{source, device_, state_layout_, drafter_experts_.get(), timeline_}, plan_.drafter_table_place, *decoder_});
} catch (const Error& error) {
  if (placement_.drafting.was_named) throw;
  placement_.drafting.note = error.what();
}

const ModelConfig* Engine::drafter_config() const {
  return placement_.drafting.learned ? &placement_.drafting.learned->config() : nullptr;
}

std::string Engine::find_device_fault() {
  return describe_failure([&] { device_.finish(); });
}

Drafter* Engine::drafter() { return drafter_.get(); }

bool Engine::fill_ram() try {
  if (!experts_ || !experts_->fill_ram()) return false;
  if (pool_->is_pressure_check_due()) follow_memory_pressure();
  return true;
} catch (const Error&) {  // A request that needs this expert will report it.
  return false;
}

bool Engine::step(const Batch& batch) {
  check(batch);
  if (batch.rows() > (batch.shape().checks_drafts ? kMostCheckedRows : max_rows_))
    throw std::logic_error("a batch has more rows than the memory plan allows");
  if (batch.rows() == 0) return true;
  if (pool_->is_pressure_check_due()) follow_memory_pressure();
  const std::optional<EmbeddedPictures> embedded = embed_pictures(batch);
  if (!embedded) return false;
  size_t bytes = sequence_bytes();
  for (const BatchEntry& entry : batch.entries) {
    const Sequence& sequence = *entry.sequence;
    bytes += subtract_or_zero(sequence.bytes_at(sequence.length() + static_cast<int>(entry.tokens.size())),
                              sequence.held_bytes());
  }
  if (batch.path == Path::kPrompt) memory_.start_prompt();
  memory_.make_room(bytes, batch.shape());
  const bool finished = decoder_->forward(batch, *embedded, drafter_.get(), memory_.workspace());
  timeline_.flush();
  return finished;
}

bool Engine::has_room_to_draft(const Drafter& drafter, std::span<const Sequence* const> sequences, int count) const {
  const int rows = static_cast<int>(sequences.size()) * (count + 1);
  size_t bytes = sequence_bytes();
  for (const Sequence* sequence : sequences) {
    const int length = sequence->length() + std::max(count + 1, drafter.further_positions(count));
    if (length > plan_.context) return false;
    bytes += subtract_or_zero(sequence->bytes_at(length), sequence->held_bytes());
  }
  return rows <= kMostCheckedRows &&
         memory_.fits(bytes, {rows, true}, is_resident() ? plan_.total_experts : plan_.min_slots);
}

std::vector<int32_t> Engine::draft(Drafter& drafter, Sequence& sequence, const DraftRequest& request) {
  if (const int length = sequence.length() + drafter.further_positions(request.count); drafter.workspace_bytes() > 0) {
    memory_.make_room(bytes_with(sequence, length), {1});
    sequence.hold_positions(std::max(length, sequence.held_positions_));
  }
  return drafter.draft(request, memory_.workspace());
}

// Nothing if the work was cancelled.
std::optional<EmbeddedPictures> Engine::embed_pictures(const Batch& batch) {
  const auto is_cancelled = [&] { return batch.was_cancelled(); };
  EmbeddedPictures embedded;
  for (const BatchEntry& entry : batch.entries) {
    const int start = entry.sequence->length();
    for (const Picture& picture : entry.pictures) {
      if (picture.end() <= start || picture.start >= start + std::ssize(entry.tokens)) continue;
      PictureEmbeddings cells = picture.encoder->find();
      if (!cells) {
        const size_t most = memory_.most_for_an_image(entry.sequence->held_bytes());
        memory_.make_room_for_image(picture.encoder->memory(device_, most));
        cells = picture.encoder->encode(device_, is_cancelled);
      }
      if (!cells) return std::nullopt;
      if (cells->size() != sizeof(float) * (picture.end() - picture.start) * source_.config().hidden_size)
        throw std::logic_error("a picture's embeddings do not fill its cells");
      embedded[&picture] = cells;
    }
  }
  return embedded;
}

bool Engine::run(const Batch& batch) {
  if (batch.entries.size() != 1) throw std::logic_error("only a batch of one entry can be cut into chunks");
  check(batch);
  const BatchEntry& whole = batch.entries[0];
  BatchEntry chunk = whole;
  Batch pass = batch;
  pass.entries = {&chunk, 1};
  for (std::span<const int32_t> rest = whole.tokens; !rest.empty();) {
    const int rows = std::max(1, next_chunk(*whole.sequence, rest.size(), plan_.chunk_rows));
    chunk.tokens = rest.first(rows);
    chunk.upcoming = rest = rest.subspan(rows);
    chunk.logit_rows = std::max(0, whole.logit_rows - static_cast<int>(rest.size()));
    if (!step(pass)) return false;
  }
  return true;
}

int Engine::next_chunk(const Sequence& sequence, size_t remaining, int most) const {
  // Equal chunks: a short last one would read nearly as many experts as a full one, behind far less compute.
  int rows = static_cast<int>(divide_up(remaining, divide_up(remaining, std::min(most, plan_.chunk_rows))));
  // As the KV cache grows it leaves less room. Shorter chunks cost less than evicting from a resident model.
  const auto slots_to_keep = [&] {
    return is_resident() && rows >= 2 * kShortestResidentChunk ? plan_.total_experts : plan_.min_slots;
  };
  while (rows > 0 && !memory_.fits(bytes_with(sequence, sequence.length() + rows), {rows}, slots_to_keep())) rows /= 2;
  return rows;
}

bool Engine::holds(std::span<const int> lengths, int rows, bool with_image) const {
  size_t bytes = 0;
  for (const int length : lengths) bytes += sequences_[0].bytes_at(length);
  return memory_.fits(bytes, {rows}, plan_.min_slots) && (!with_image || memory_.fits_an_image(bytes));
}

void Engine::resize(Sequence& sequence, int length) {
  sequence.intact_ = false;
  if (length < sequence.held_positions_) sequence.hold_positions(length);
  memory_.make_room(bytes_with(sequence, length), {1});
  sequence.hold_positions(sequence.length_ = length);
}

void Engine::check(const Batch& batch) const {
  const int vocabulary = source_.config().vocabulary;
  for (const BatchEntry& entry : batch.entries) {
    if (const size_t length = entry.sequence->length() + entry.tokens.size();
        length > static_cast<size_t>(plan_.context)) {
      fail("the sequence would have {} tokens, but the context holds {}", length, plan_.context);
    }
    for (int index = entry.sequence->length(); const int32_t token : entry.tokens) {
      if (!picture_at(index++, entry.pictures) && (token < 0 || token >= vocabulary))
        fail("the token id {} is outside the model's vocabulary of {}", token, vocabulary);
    }
  }
}

size_t Engine::bytes_with(const Sequence& sequence, int length) const {
  return sequence_bytes() + subtract_or_zero(sequence.bytes_at(length), sequence.held_bytes());
}

}  // namespace sluice
