#pragma once

// Where drafters come from: beside a model that is packed, from the original of a conversion, and from --draft.

#include "cli/arguments.h"
#include "hub/model_name.h"

namespace sluice::cli {

// `source` itself if it is one. Fails if it is a model without one.
std::unique_ptr<ModelSource> drafter_in(std::unique_ptr<ModelSource> source);

// The one that came with `source`, at the widths that `arguments` ask for. An unusable one gets a warning, but an
// unusable --mtp SOURCE fails now, before any work.
std::unique_ptr<ModelSource> drafter_to_pack(const ModelSource& source, const Arguments& arguments);

void warn_of_drafter(const std::string& cause);

// The `base_model` of the model card among `files`.
std::optional<HubName> read_base_model(const FileSet& files);

// Does what --mtp says to the packed model in `folder`. Without it, a model that has no drafter gets the MTP head of
// `base`, or else a warning.
void settle_mtp_head(const std::filesystem::path& folder, const std::optional<HubName>& base,
                     const Arguments& arguments, size_t memory_bytes = kDownloadMemoryBytes);

// For --draft PATH: a drafter, or a model that has one.
std::shared_ptr<const ModelSource> open_given_drafter(const std::string& name, const Arguments& arguments);

}  // namespace sluice::cli
