#pragma once

// What `sluice` does without a command, until a model is stored.

namespace sluice::cli {

bool is_first_run();
// Returns the program's exit status.
int welcome();

}  // namespace sluice::cli
