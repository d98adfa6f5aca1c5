#pragma once

// Where drafters come from: beside a model that is packed, from the original of a conversion, and from --draft.

#include "cli/arguments.h"
#include "hub/model_name.h"

namespace sluice::cli {

// `source` itself if it is one. Fails if it is a model without one.
std::unique_ptr<ModelSource> drafter_in(std::unique_ptr<ModelSource> source);

// The one that came with `source`, at the widths that `arguments` ask for. An unusable one gets a warning.
std::unique_ptr<ModelSource> drafter_to_pack(const ModelSource& source, const Arguments& arguments);

// Gives the packed model in `folder` the MTP head of --mtp SOURCE, or, if it has no drafter, that of the base model
// that the source's card names. Only the first can fail the command.
void add_mtp_head(const FoundModel& source, const std::filesystem::path& folder, const Arguments& arguments);

// For --draft PATH: a drafter, or a model that has one.
std::shared_ptr<const ModelSource> open_given_drafter(const std::string& name, const EngineOptions& options);

}  // namespace sluice::cli
