#pragma once

#include "cli/arguments.h"

namespace sluice::cli {

int print_man_page(const Arguments&);
int print_bash_completions(const Arguments&);
int print_fish_completions(const Arguments&);
int print_zsh_completions(const Arguments&);

}  // namespace sluice::cli
