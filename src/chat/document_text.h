#pragma once

// How a document stands in a message.

#include <string>
#include <string_view>

#include "chat/conversation.h"
#include "documents/document.h"

namespace sluice {

// It is plain text, as is all of a document.
constexpr std::string_view kDocumentEnd = "</document>";

// The text with its name and page numbers, and the scans as images. A scan that cannot be shown becomes a note, but if
// that would lose half of the document, this throws UnreadableDocument. `name` may be empty.
Message document_message(const Document& document, const std::string& name, bool can_see);

// Such as `[The file "a.pdf" was left out here, because the PDF is damaged.]`
std::string document_note(const std::string& name, std::string_view reason);

// A name as a client gave it, on one line and of bounded length.
std::string document_name(std::string_view given);

}  // namespace sluice
