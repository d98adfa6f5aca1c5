#pragma once

// The hub's protocol: what a repository holds, where its files are, and what a refusal means.

#include <cstdint>
#include <string>
#include <vector>

#include "hub/connection.h"
#include "hub/hub_name.h"

namespace sluice {

struct HubFile {
  std::string name;
  uint64_t bytes = 0;
  // In hex: 64 digits are the content's SHA-256, 40 are Git's SHA-1 of the blob. Empty if the hub withholds it.
  std::string hash;
};

struct Listing {
  std::string commit;
  std::vector<HubFile> files;  // Sorted by name.
};

// Pins the revision, and lists that commit.
Listing fetch_listing(const HubSettings& settings, const HubName& name);
// Adds one page's entries to `files`. Returns the address of the next page, or nothing after the last.
std::string read_listing_page(const HubSettings& settings, const HttpRequest& request, const HttpReply& reply,
                              std::vector<HubFile>& files);

std::string file_url(const HubSettings& settings, const HubName& name, const std::string& commit,
                     const std::string& file);

[[noreturn]] void explain_refusal(const HubSettings& settings, const HubName& name, const HttpRequest& request,
                                  const HttpReply& reply);

}  // namespace sluice
