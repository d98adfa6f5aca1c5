#include <algorithm>
#include <deque>
#include <future>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json.h"
#include "formats/packed.h"

namespace sluice {
namespace fs = std::filesystem;
namespace {

constexpr size_t kExpertsAhead = 4;

// What the model needs besides its weights, and the terms that it comes under.
constexpr std::array kCompanionFiles{
    "config.json",         "generation_config.json", "tokenizer.json",          "tokenizer_config.json",
    "chat_template.jinja", "chat_template.json",     "special_tokens_map.json", "LICENSE"};

std::string hex(uint64_t checksum) { return fmt::format("{:016x}", checksum); }

void write_text(const fs::path& path, std::string_view text) {
  OutputFile file(path);
  file.append(std::as_bytes(std::span(text)));
  file.finish();
}

SortedJson write_tensor(const ModelSource& source, const Tensor& tensor, OutputFile& file) {
  const uint64_t offset = file.size();
  RunningChecksum sum;
  source.read_tensor(tensor, [&](size_t, std::span<const std::byte> piece) {
    sum.add(piece);
    file.append(piece);
  });
  file.pad_to_block();
  return {{"type", tensor.matrix.format.name()},
          {"layout", tensor.is_vector ? kVectorLayout : kPanelLayout},
          {"shape", {tensor.matrix.rows, tensor.matrix.columns}},
          {"offset", offset},
          {"checksum", hex(sum.value())}};
}

SortedJson write_experts(const ModelSource& source, int layer, OutputFile& file) {
  const ExpertLayout& layout = source.expert_layout(layer);
  const size_t experts = source.config().moe.experts;
  SortedJson entry{{"gate", layout.matrices.gate.format.name()},
                   {"up", layout.matrices.up.format.name()},
                   {"down", layout.matrices.down.format.name()},
                   {"layout", kPanelLayout},
                   {"shape", {experts, layout.matrices.gate.rows, layout.matrices.gate.columns}},
                   {"offset", file.size()}};
  const auto read = [&](int expert) {
    std::vector<std::byte> blob(layout.bytes);
    source.read_expert(layer, expert, blob.data());
    return blob;
  };
  std::deque<std::future<std::vector<std::byte>>> ahead;
  for (size_t expert = 0; expert < experts; ++expert) {
    while (ahead.size() < std::min(kExpertsAhead, experts - expert)) {
      ahead.push_back(std::async(std::launch::async, read, expert + ahead.size()));
    }
    const std::vector<std::byte> blob = ahead.front().get();
    ahead.pop_front();
    entry["checksums"].push_back(hex(checksum(blob)));
    file.append(blob);
  }
  return entry;
}

}  // namespace

size_t packed_bytes(const ModelSource& source) {
  size_t bytes = source.all_expert_bytes();
  for (const Tensor& tensor : source.tensors()) bytes += round_up(tensor.bytes(), kDiskBlock);
  return bytes;
}

void write_packed(const ModelSource& source, const fs::path& out, const std::string& origin,
                  FunctionRef<void(size_t)> progress) {
  PendingFolder folder(out);
  if (const size_t free = fs::space(folder.path()).available; free < packed_bytes(source)) {
    fail("{} needs {}, but its disk has {} free", out.string(), describe_size(packed_bytes(source)),
         describe_size(free));
  }
  for (const char* name : kCompanionFiles) {
    if (source.files().contains(name)) write_text(folder.path() / name, source.files().read_text(name));
  }

  SortedJson manifest{{"version", kPackedVersion}, {"source", origin}, {"experts", SortedJson::object()}};
  OutputFile dense(folder.path() / kDenseFile);
  for (const Tensor& tensor : source.tensors()) {
    manifest["tensors"][tensor.name] = write_tensor(source, tensor, dense);
    progress(dense.size());
  }
  dense.finish();

  OutputFile experts(folder.path() / kExpertsFile);
  for (int layer = 0; layer < std::ssize(source.config().layers); ++layer) {
    if (!source.config().layers[layer].routed) continue;
    manifest["experts"][fmt::format("layers.{}", layer)] = write_experts(source, layer, experts);
    progress(dense.size() + experts.size());
  }
  experts.finish();

  write_text(folder.path() / kManifestFile, manifest.dump(1, ' ', false, SortedJson::error_handler_t::replace) + "\n");
  folder.publish();
}

}  // namespace sluice
