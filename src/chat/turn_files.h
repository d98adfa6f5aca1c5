#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace sluice {

struct RememberedTurn {
  uint64_t key;
  uint64_t reasoning;  // Its checksum.
  std::vector<int32_t> tokens;
};

// Remembered turns on disk, one in each file, so that processes share them. Checkpoints are found by these tokens,
// and would be of no use without them. A disk that fails costs only the storing. docs/reuse.md has the format.
class TurnFiles {
 public:
  // What turns get of the prefix cache's disk space.
  static uint64_t share_of(uint64_t cache_bytes);

  // `model` must differ wherever tokens could mean something else. The limit is for the turns of all models.
  TurnFiles(const std::filesystem::path& cache_folder, std::string_view model, uint64_t limit_bytes);

  void write(const RememberedTurn& turn);
  // Nothing if the file is missing or damaged.
  std::optional<RememberedTurn> read(uint64_t key) const;
  // Marks the turn as used, and writes it again if its file is gone.
  void keep(const RememberedTurn& turn);

 private:
  std::filesystem::path path_of(uint64_t key) const;
  void shrink_to(uint64_t bytes) const;

  std::filesystem::path folder_;
  uint64_t model_;
  uint64_t limit_bytes_;
  uint64_t allowance_ = 0;  // What may be written before the folder is measured again.
};

}  // namespace sluice
