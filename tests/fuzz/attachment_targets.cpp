// Targets that read what a user attaches to a message.

#include "chat/document_text.h"
#include "documents/helper/stream_check.h"
#include "documents/pdf_reader.h"
#include "fuzz/targets.h"
#include "vision/resize.h"

namespace sluice::fuzz {

void decode_image(std::string_view input) {
  const vision::ImageFile image(input);
  // A large one would take the time of thousands.
  if (image.size().rgb_bytes() > kMiB || image.decoder_bytes() > 64 * kMiB) return;
  std::vector<uint8_t> rgb(image.size().rgb_bytes());
  image.decode(rgb.data());
  const vision::Size size = vision::choose_size(image.size(), 4, {}, 16);
  std::vector<uint8_t> between(vision::size_between(image.size(), size).rgb_bytes()), resized(size.rgb_bytes());
  vision::resize(rgb.data(), image.size(), size, between.data(), resized.data());
}

// A text, a PDF as far as Sluice's own code parses it, or the pages that the PDF's reader sends back.
void read_any_document(std::string_view input) {
  if (is_pdf(input, "a.pdf")) return check_streams(input);
  const Document document = read_document(input);
  if (document.has_page_numbers)
    expect(unpack_pages(pack_pages(document.pages)).size() == document.pages.size(), "packing loses pages");
  const Message message = document_message(document, document_name(input.substr(input.size() / 2)), input.size() % 2);
  for (const AttachedImage& image : message.images)
    expect(image.at <= message.content.size(), "a scan is past the end");
}

}  // namespace sluice::fuzz
