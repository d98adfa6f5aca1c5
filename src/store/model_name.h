#pragma once

// What a MODEL argument means. Nothing here downloads weights until they are read.

#include <string>

#include "formats/open_model.h"
#include "formats/packed/packed.h"
#include "hub/repository.h"

namespace sluice {

struct FoundModel : ModelLocation {
  Provenance provenance;
  std::optional<HubName> hub_name;              // With the whole name of the chosen file.
  std::shared_ptr<const HubRepository> remote;  // Null if the model is on this machine.

  // Of a model on this machine.
  const Folder& folder() const { return dynamic_cast<const Folder&>(*files); }
  // The files of a model on this machine whose hashes are known.
  std::vector<HubFile> hashed_files() const;
  // For an error about one of those files.
  std::string way_out_of_damage() const;
  // With the provenance, the fingerprint and the check of the source's hashes, which reports to `checking`.
  PackOptions pack_options(const PackProgress& checking) const;
};

// "demo", a path, the store, the Hugging Face cache, other programs' stores, and last the hub itself.
FoundModel find_model(const std::string& name, const DownloadOptions& options = {});

// The same without the hub.
FoundModel find_local_model(const std::string& name);

// One that `sluice list` shows, by any of its names. Never a path, so that a server's clients cannot name files. Fails
// if the name fits several.
std::optional<FoundModel> find_listed_model(const std::string& name);

// Where the model of that name or path is, if that is clear and on this machine.
std::optional<ModelLocation> locate_model(const std::string& name);

// The complete models of the store, the newest first, and then those of other programs.
std::vector<FoundModel> list_local_models();

// `name` itself if it means something, or else the one listed model whose name has it as a part. Fails if several do.
std::string complete_model_name(const std::string& name);

// What `name` meant when a model was packed from it: the store's copy only if `packed` says so, and else the
// original, at the commit that it records.
FoundModel find_source_model(const std::string& name, const Provenance& packed, const DownloadOptions& options = {});

// The original of a repository, never the store's copy: on the hub, or while offline in the Hugging Face cache.
FoundModel find_original(const HubName& name, const DownloadOptions& options = {});

}  // namespace sluice
