// Targets that read what names a model, and what the hub answers. They send nothing.

#include "base/durations.h"
#include "base/encoding/harmless.h"
#include "fuzz/archive.h"
#include "fuzz/targets.h"
#include "hub/file_choice.h"
#include "store/drafters.h"
#include "store/model_files.h"

namespace sluice::fuzz {

// A name or a link. The same text is tried as the other short values that a user types, and as a model card.
void read_name(std::string_view input) {
  const std::string text(input);
  parse_duration(text);
  describe_failure([&] { parse_size(text); });
  read_base_model(Archive("\n--README.md 0\n" + text));
  const std::optional<HubName> name = HubName::parse(text);
  if (!name) return;
  for (const std::string& part : {name->owner, name->repo, name->revision})
    expect(!part.empty() && stays_inside(part) && printable(part) == part, "a name is not safe in a path");
  const std::optional<HubName> again = HubName::parse(name->text());
  expect(again && again->text() == name->text(), "a name does not read as it is written");
}

// The first line is the header Link, and the rest a page of a repository's files.
void read_listing(std::string_view input) {
  const HubSettings settings{"https://hub.invalid"};
  const size_t end = std::min(input.find('\n'), input.size());
  const HttpReply reply{{200, {{"link", std::string(input.substr(0, end))}}}, "", std::string(input.substr(end))};
  std::vector<HubFile> files;
  const std::string next = read_listing_page(settings, {settings.endpoint + "/api/tree?a=b", "it"}, reply, files);
  expect(next.empty() || host_of(next).value_or("hub.invalid") == "hub.invalid", "the next page is on another server");
  std::vector<std::string> names;
  for (const HubFile& file : files) {
    expect(stays_inside(file.name), "a file lies outside its repository");
    names.push_back(file.name);
    gguf::part_names(file.name);
  }
  for (const char* wanted : {"", "Q4_K_M", "mtp"})
    describe_failure([&] { choose_file(list_gguf_choices(names), {"a", "b", "main", wanted}, Among::kAllFiles); });
}

}  // namespace sluice::fuzz
