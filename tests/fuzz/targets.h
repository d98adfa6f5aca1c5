#pragma once

#include <span>
#include <stdexcept>
#include <string_view>

namespace sluice::fuzz {

// A target may throw Error. Any other exception is a fault, as is whatever a sanitizer finds.
struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
};

std::span<const Target> targets();

inline void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

void open_any_model(std::string_view input);
void load_vocabulary(std::string_view input);
void convert_blocks(std::string_view input);

void read_config(std::string_view input);
void list_stores(std::string_view input);
void read_saved_chat(std::string_view input);
void read_server_record(std::string_view input);
void read_name(std::string_view input);
void read_listing(std::string_view input);

void decode_image(std::string_view input);
void read_any_document(std::string_view input);

}  // namespace sluice::fuzz
