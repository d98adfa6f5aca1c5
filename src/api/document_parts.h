#pragma once

// Documents as the APIs spell them. Nothing here refuses: a flaw becomes the document's problem.

#include "api/field.h"
#include "chat/conversation.h"

namespace sluice::api {

// OpenAI's `file` and `input_file`, Anthropic's `document`, or what document_reference() made.
bool is_document_part(const Field& part);
// No URL and no file is ever opened. A file whose type says that it is an image gives an image.
AttachedImage read_document_part(const Field& part);

// A part that stands for the document by its key or its problem, without the data.
Json document_reference(const AttachedImage& document);

}  // namespace sluice::api
