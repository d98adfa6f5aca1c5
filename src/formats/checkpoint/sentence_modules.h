#pragma once

#include "base/encoding/json.h"

namespace sluice {

// What sentence-transformers' files, or else the model's name, say of how a checkpoint embeds or reranks: a value for
// the config's kRetrievalField. Null if they say nothing. Fails on a module that Sluice would have to leave out.
SortedJson read_sentence_modules(const FileSet& files);

}  // namespace sluice
