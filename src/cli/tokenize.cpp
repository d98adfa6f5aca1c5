#include <fmt/format.h>

#include "base/text_file.h"
#include "cli/report.h"
#include "hub/model_name.h"
#include "text/tokenizer.h"

namespace sluice::cli {

int run_tokenize(const Arguments& arguments) {
  const Tokenizer tokenizer = Tokenizer::load(find_model(arguments.model) / "tokenizer.json");
  const std::vector<int32_t> ids = tokenizer.encode(read_standard_input());
  arguments.json ? print_json({{"ids", ids}}) : print(fmt::format("{}\n", fmt::join(ids, " ")));
  return 0;
}

}  // namespace sluice::cli
