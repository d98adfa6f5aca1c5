#pragma once

#include "chat/conversation.h"
#include "documents/pdf_reader.h"
#include "service/service.h"

namespace sluice {

bool has_documents(const Conversation& conversation);

// A copy in which each document has become its text and its scans or, if it cannot be read, a note. If the user has
// just sent it, that throws a Refusal instead.
Conversation with_documents(
    Conversation conversation, const Service& service, TakeMemory take_memory = [](size_t) {});

}  // namespace sluice
