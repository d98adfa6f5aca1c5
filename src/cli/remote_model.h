#pragma once

#include <string>

#include "cli/server_client.h"

namespace sluice::cli {

struct RemoteModel {
  std::string name;
  int context = 0;  // What really fits.
  bool can_think = false;
  bool can_see = false;
};

// Has the server load it. An empty name means its default model, and an unknown one is an error.
RemoteModel load_on_server(const ServerClient& server, const std::string& name);
bool is_offered(const ServerClient& server, const std::string& name);

// Pulls the model if need be, since no request does. Returns the name under which the background server finds it.
std::string prepare_for_background(const std::string& model);

}  // namespace sluice::cli
