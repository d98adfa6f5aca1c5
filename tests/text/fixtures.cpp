#include "fixtures.h"

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace sluice {

std::filesystem::path data_path(const std::string& name) {
  return std::filesystem::path(SLUICE_SOURCE_DIR) / "tests/data" / name;
}

Json read_fixture(const std::string& name) { return read_json_file(Folder(data_path("text")), name); }

testing::AssertionResult fails_with(std::string_view part, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "expected \"" << part << "\" in \"" << error.what() << '"';
  }
  return testing::AssertionFailure() << "expected an error with \"" << part << '"';
}

void expect_outcome(const Json& record, const std::function<std::string()>& render) {
  if (record.contains("text")) {
    std::string text;
    ASSERT_NO_THROW(text = render());
    EXPECT_EQ(text, record["text"].get<std::string>());
  } else if (record.contains("refusal")) {
    EXPECT_TRUE(fails_with("refuses this conversation: " + record["refusal"].get<std::string>(), render));
  } else {
    EXPECT_TRUE(fails_with(", line ", render));
  }
}

std::string repeated(std::string_view text, size_t count) {
  std::string result;
  for (size_t i = 0; i < count; ++i) result += text;
  return result;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = testing::TempDir() + "sluice-text-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail("cannot make {}", name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::string& name, std::string_view contents) const {
  std::ofstream(path_ / name, std::ios::binary) << contents;
  return path_ / name;
}

}  // namespace sluice
