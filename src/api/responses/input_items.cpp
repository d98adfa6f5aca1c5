#include "api/responses/input_items.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <vector>

#include "api/document_parts.h"
#include "api/image_parts.h"
#include "api/responses/request.h"

namespace sluice::api {
namespace {

constexpr int kDefaultPageItems = 20, kMaxPageItems = 100;

Json full_part(const Field& part, bool is_answer) {
  if (is_image_part(part)) return {{"type", "input_image"}, {"detail", "auto"}};  // Its data is not stored with it.
  if (is_document_part(part)) return {{"type", "input_file"}, {"filename", part["filename"].loose_text()}};
  if (part.is_object() && !part["text"]) return part.json();
  Json full = part.is_object() ? part.json() : Json{{"text", part.loose_text()}};
  full["type"] = is_answer ? "output_text" : "input_text";
  if (is_answer) full.emplace("annotations", Json::array());
  return full;
}

// An item's own, unless an earlier one has it: a page must be able to start after any of them.
std::vector<std::string> unique_ids(const std::vector<Field>& items, std::string_view response_id) {
  std::vector<std::string> ids;
  std::set<std::string> taken;
  for (const Field& item : items) {
    std::string id = item["id"].loose_text();
    if (id.empty() || !taken.insert(id).second)
      id = fmt::format("in_{}_{}", response_id.substr(response_id.find('_') + 1), ids.size());
    ids.push_back(std::move(id));
  }
  return ids;
}

}  // namespace

Json full_item(const Field& item, const std::string& id) {
  const bool is_bare = is_bare_part(item);
  Json full = is_bare ? Json::object() : item.json();
  if (!item["id"] || is_bare) full["id"] = id;
  if (!item["status"] || is_bare) full["status"] = "completed";
  if (!is_bare && item["type"] && !item["type"].is("message")) return full;
  full["type"] = "message";
  if (!item["role"] || is_bare) full["role"] = "user";
  full["content"] = Json::array();
  for (const Field& part : (is_bare ? item : item["content"]).loose_items())
    full["content"].push_back(full_part(part, item["role"].is("assistant")));
  return full;
}

Json input_items_page(const Field& items, std::string_view response_id, const Field& query) {
  const Field order = query["order"], after = query["after"];
  if (order && !order.is("asc") && !order.is("desc")) order.refuse(R"(must be "asc" or "desc")");
  const size_t limit = query["limit"].integer(1, kMaxPageItems).value_or(kDefaultPageItems);
  std::vector<Field> list = items.loose_items();
  std::vector<std::string> ids = unique_ids(list, response_id);
  if (!order.is("asc")) {
    std::ranges::reverse(list);
    std::ranges::reverse(ids);
  }
  const size_t first = after ? std::ranges::find(ids, after.loose_text()) - ids.begin() + 1 : 0;
  if (first > ids.size()) after.refuse("is not the id of one of the response's input items");
  const size_t end = std::min(first + limit, ids.size());
  Json data = Json::array();
  for (size_t index = first; index < end; ++index) data.emplace_back(full_item(list[index], ""))["id"] = ids[index];
  return {{"object", "list"},
          {"data", std::move(data)},
          {"first_id", first < end ? Json(ids[first]) : Json()},
          {"last_id", first < end ? Json(ids[end - 1]) : Json()},
          {"has_more", end < ids.size()}};
}

}  // namespace sluice::api
