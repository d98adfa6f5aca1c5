#include "cli/remote_model.h"

#include "base/encoding/percent.h"
#include "cli/start.h"

namespace sluice::cli {

RemoteModel load_on_server(const ServerClient& server, const std::string& name) {
  if (!name.empty()) server.get("/v1/models/" + percent_encoded(name));
  try {
    const std::string loaded = server.post("/api/generate", {{"model", name}}).at("model");
    const Json model = server.get("/status?model=" + percent_encoded(loaded)).at("model");
    if (model.at("context").get<int>() > 0)
      return {model.at("name"), model.at("context"), model.at("can_think"), model.value("can_see", false)};
  } catch (const Json::exception&) {
    // The same error follows.
  }
  fail("{}/status names no model and context size; is that a Sluice server?", server.url());
}

bool is_offered(const ServerClient& server, const std::string& name) try {
  server.get("/v1/models/" + percent_encoded(name));
  return true;
} catch (const ServerError&) {
  return false;
}

std::string prepare_for_background(const std::string& model) {
  if (model.empty()) return model;
  RunArguments arguments;
  fill_in(arguments, Config::load().options_for(model));
  obtain(model, arguments.engine);
  if (arguments.drafter) obtain(*arguments.drafter, arguments.engine);
  return lasting_name(model);
}

}  // namespace sluice::cli
