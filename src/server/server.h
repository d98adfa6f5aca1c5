#pragma once

#include <memory>
#include <string>

#include "server/options.h"
#include "store/catalog.h"

namespace sluice::server {

// The HTTP server. It listens from its construction, and answers 503 until it has its models.
class Server {
 public:
  explicit Server(const ServerOptions& options);
  // Waits for the connections to end.
  ~Server();

  void serve(std::unique_ptr<Catalog> catalog, std::unique_ptr<ModelPool> models);

  // Where a client on this machine finds it.
  std::string url() const;
  bool listens_on_loopback() const;
  // The most memory that its connections, requests and sessions take.
  size_t reserved_bytes() const;

  // Ends every reply and writes the prefix cache, which may fail.
  void close();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace sluice::server
