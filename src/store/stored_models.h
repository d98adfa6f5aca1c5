#pragma once

// The packed models that have been pulled, under SLUICE_HOME.

#include <filesystem>
#include <vector>

#include "hub/hub_name.h"

namespace sluice {

struct StoredModel {
  HubName name;  // With the whole name of its GGUF file, if it came from one.
  std::filesystem::path path;
  bool complete;  // Else `path` does not exist yet, and a pull has left work to resume.
};

std::filesystem::path store_folder();
std::filesystem::path store_path(const HubName& name);

// Sorted by name.
std::vector<StoredModel> list_stored_models();

// A complete one. The commit that it was pulled at may stand for its revision, and the only GGUF file may go unnamed.
// Fails if `name` fits several.
std::optional<StoredModel> find_stored_model(const HubName& name);

// Complete or not, and with neither of those liberties. Fails if there is none.
StoredModel find_model_to_remove(const std::string& name);

// For an error: " (stored: NAME, NAME)" with the models of the same repository, or nothing.
std::string mention_stored_variants(const HubName& name);

// With its saved states. Returns the bytes that this frees.
uint64_t remove_stored_model(const StoredModel& model);

}  // namespace sluice
