#include "hub/listing.h"

#include "base/encoding/ascii.h"
#include "base/encoding/harmless.h"
#include "formats/layout/json_fields.h"

namespace sluice {
namespace {

constexpr int kMaxPages = 100;  // The hub puts 1,000 entries on each.
constexpr int64_t kMaxFileBytes = int64_t{1} << 41;

std::string percent_encode(const std::string& text, std::string_view also_kept) {
  std::string encoded;
  for (const char c : text) {
    const bool kept = std::isalnum(static_cast<unsigned char>(c)) || c == '-' || c == '_' || c == '.' ||
                      also_kept.find(c) != std::string_view::npos;
    encoded += kept ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return encoded;
}

// From `Link: <URL>; rel="next"`. A mirror may pass on the origin's link, of which only the query is then of use.
std::string next_page(const HubSettings& settings, const std::string& page, const HttpReply& reply) {
  const std::string links = reply.header("link");
  const size_t relation = links.find("rel=\"next\"");
  const size_t start = links.rfind('<', relation);
  if (relation == std::string::npos || start == std::string::npos) return "";
  std::string link = links.substr(start + 1, links.find('>', start) - start - 1);
  if (link.starts_with(settings.endpoint + "/")) return link;
  const size_t query = link.find('?');
  if (query == std::string::npos) fail("the next page of a listing on {} lies on another server", settings.endpoint);
  return page.substr(0, page.find('?')) + link.substr(query);
}

HubFile read_file_entry(const JsonFields& entry) {
  HubFile file{entry.text("path"), static_cast<uint64_t>(entry.integer("size", 0, kMaxFileBytes))};
  if (!stays_inside(file.name) || printable(file.name) != file.name) {
    entry.reject("path", "a file inside the repository");
  }
  const std::string hash = (entry.has("lfs") ? entry.object("lfs") : entry).text("oid", "");
  if (is_hex(hash, 40) || is_hex(hash, 64)) file.hash = hash;
  return file;
}

}  // namespace

std::string read_listing_page(const HubSettings& settings, const HttpRequest& request, const HttpReply& reply,
                              std::vector<HubFile>& files) {
  const auto entries = parse_json<SortedJson>(reply.body, request.subject);
  if (!entries.is_array()) fail("{} is not a list of files", request.subject);
  for (const SortedJson& json : entries) {
    const JsonFields entry(json, request.subject);
    if (entry.text("type") == "file") files.push_back(read_file_entry(entry));
  }
  return next_page(settings, request.url, reply);
}

Listing fetch_listing(const HubSettings& settings, const HubName& name) {
  const std::atomic<bool> never = false;
  HubConnection connection(settings, never);
  const std::string subject = "the listing of " + name.repository();
  const auto get = [&](const std::string& url) {
    const HttpRequest request{url, subject};
    HttpReply reply = connection.get(request);
    if (!reply.ok()) explain_refusal(settings, name, request, reply);
    return reply;
  };

  const std::string api = fmt::format("{}/api/models/{}", settings.endpoint, name.repository());
  const auto about = parse_json<SortedJson>(get(api + "/revision/" + percent_encode(name.revision, "")).body, subject);
  const JsonFields fields(about, subject);
  Listing listing{fields.text("sha")};
  if (!is_hex(listing.commit, 40)) fields.reject("sha", "a commit's hash");

  std::string url = fmt::format("{}/tree/{}?recursive=true&expand=false", api, listing.commit);
  for (int page = 0; !url.empty(); ++page) {
    if (page == kMaxPages) fail("{} is longer than the limit of {} pages", subject, kMaxPages);
    url = read_listing_page(settings, {url, subject}, get(url), listing.files);
  }
  std::ranges::sort(listing.files, {}, &HubFile::name);
  return listing;
}

std::string file_url(const HubSettings& settings, const HubName& name, const std::string& commit,
                     const std::string& file) {
  return fmt::format("{}/{}/resolve/{}/{}", settings.endpoint, name.repository(), commit, percent_encode(file, "/"));
}

void explain_refusal(const HubSettings& settings, const HubName& name, const HttpRequest& request,
                     const HttpReply& reply) {
  const std::string code = reply.header("x-error-code");
  const std::string message = reply.header("x-error-message");
  const std::string repository = name.repository();
  const char* token_advice = settings.token.empty() ? "set HF_TOKEN" : "check that HF_TOKEN gives access to it";
  if (code == "GatedRepo") {
    fail("{} is gated: accept its terms at {}/{}, and {}", repository, settings.endpoint, repository, token_advice);
  }
  if (code == "RevisionNotFound") fail("{} has no revision '{}'", repository, name.revision);
  if (reply.status == 401 && message.starts_with("Invalid credentials")) {
    fail("{} does not accept the token; set HF_TOKEN to a valid one", settings.endpoint);
  }
  // The hub does not tell a private repository from one that does not exist.
  if (code == "RepoNotFound" || (!request.range && (reply.status == 401 || reply.status == 404))) {
    fail("{} was not found, as a folder or on {}; check the name, or if it is private, {}", repository,
         settings.endpoint, token_advice);
  }
  fail("cannot download {}: HTTP status {}{}{:.200}{}", request.subject, reply.status, message.empty() ? "" : ", ",
       message, reply.status == 401 || reply.status == 403 ? fmt::format("; if it is gated, {}", token_advice) : "");
}

}  // namespace sluice
