#pragma once

#include <string>

#include "formats/gguf/container.h"

namespace sluice::gguf {

bool has_tokenizer(const Metadata& metadata);

// The text of tokenizer.json. GGUF holds only a name for how text is split; `usual_pre_tokenizer` stands in where
// even that is missing.
std::string make_tokenizer(const Metadata& metadata, const std::string& usual_pre_tokenizer);

// The text of tokenizer_config.json: the special tokens that a chat template may name.
std::string make_tokenizer_config(const Metadata& metadata);

}  // namespace sluice::gguf
