#pragma once

// The packed format, which docs/format.md describes.

#include "formats/model_source.h"

namespace sluice {

constexpr int kPackedVersion = 1;
constexpr const char* kManifestFile = "sluice.json";
constexpr const char* kDenseFile = "dense.bin";
constexpr const char* kExpertsFile = "experts.bin";
constexpr const char* kPanelLayout = "panel16";
constexpr const char* kVectorLayout = "plain";

std::unique_ptr<ModelSource> open_packed(const std::shared_ptr<const FileSet>& files);

// Of the two weight files.
size_t packed_bytes(const ModelSource& source);

// `out` appears whole or not at all. `origin` is recorded as the model's provenance.
void write_packed(const ModelSource& source, const std::filesystem::path& out, const std::string& origin,
                  FunctionRef<void(size_t written_bytes)> progress);

}  // namespace sluice
