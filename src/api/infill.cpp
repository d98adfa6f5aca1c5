#include "api/infill.h"

#include <algorithm>
#include <array>

#include "api/request_options.h"

namespace sluice::api {
namespace {

// The plug-ins always list these. Sluice has its own order of the first five, and nothing like the last.
void check_samplers(const Field& samplers) {
  constexpr std::array<std::string_view, 6> kKnown{"penalties", "top_k", "top_p", "min_p", "temperature", "infill"};
  for (const std::string& name : samplers.strings()) {
    if (std::ranges::count(kKnown, name) == 0)
      samplers.refuse(fmt::format("names '{:.40}', which is not supported", name));
  }
}

}  // namespace

TextRequest read_infill_request(const Field& body) {
  TextRequest request;
  request.options.sampling = read_sampling(body, {"samplers", "n_indent", "t_max_predict_ms"});
  check_samplers(body["samplers"]);
  request.options.max_tokens = read_token_limit(body.first_of({"n_predict", "max_tokens"}));
  request.options.stop_strings = read_stop_strings(body["stop"]);
  // Its `prompt` is the cursor's own line, up to the cursor.
  request.prompt = body["input_prefix"].required().string().value_or("") + body["prompt"].string().value_or("");
  Infill& infill = request.infill.emplace();
  infill.suffix = body["input_suffix"].required().string().value_or("");
  for (const Field& file : body["input_extra"].items()) {
    infill.other_files.push_back(
        {file.object()["filename"].string().value_or("other"), file["text"].required().string().value_or("")});
  }
  infill.least_indent = body["n_indent"].integer(0).value_or(0);
  if (const double limit = body["t_max_predict_ms"].number(-1, 1e12).value_or(0); limit > 0)
    infill.max_seconds = limit / 1000;
  return request;
}

}  // namespace sluice::api
