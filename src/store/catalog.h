#pragma once

#include <map>
#include <mutex>
#include <variant>

#include "service/model_pool.h"
#include "store/config.h"

namespace sluice {

// A model that a request cannot have, though another must not answer in its place.
class NotOffered : public Error {
 public:
  using Error::Error;
};

// Which models a server offers, and what the names in requests mean. Any thread may call.
class Catalog {
 public:
  struct Named {
    std::string name;
    ModelLocation location;
  };

  struct Settings {
    std::vector<Named> only;   // If it is empty, all the models on this machine are offered.
    bool takes_paths = false;  // Only where every client may read the user's files anyway.
    // Adds the functions.
    std::function<void(ModelOffer&)> equip;
  };

  // Reading the headers of a GGUF file takes this much for a moment.
  static constexpr size_t kListingBytes = 48 * kMiB;

  // Fails if a model of `only` cannot run.
  explicit Catalog(Settings settings);

  bool offers_all() const { return fixed_.empty(); }
  // The default one first. Those that cannot run are left out.
  std::vector<ModelOffer> list();
  // Nothing if the name is unknown. Throws NotOffered for a model that is here, but is not offered or cannot run.
  std::optional<ModelOffer> find(const std::string& name);
  // For an unknown name, the default model for that task.
  ModelOffer choose(const std::string& name, ModelTask task);

 private:
  struct Described {
    int64_t changed_at = 0;
    std::variant<ModelOffer, std::string> offer_or_obstacle;
  };

  // All the offers, if a search had to list them.
  using Listing = std::optional<std::vector<ModelOffer>>;

  Config read_config();
  std::vector<ModelOffer> list(const Config& config);
  std::optional<ModelOffer> find(const std::string& name, const Config& config, Listing& listing);
  ModelOffer describe(const Named& model);
  std::optional<Named> locate(const std::string& name, bool may_be_path) const;
  std::optional<ModelOffer> find_exactly(const std::string& name, const Config& config);
  std::optional<ModelOffer> find_default(const Config& config);

  const Settings settings_;
  std::vector<ModelOffer> fixed_;
  std::mutex mutex_;
  Config config_;                               // As it last was without an error.
  std::map<std::string, Described> described_;  // By name.
  std::map<std::string, Named> by_path_;        // Those that requests have named by their paths.
};

}  // namespace sluice
