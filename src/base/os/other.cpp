#include "base/os/os.h"

namespace sluice {

const Os& native_os() {
  static const Os portable;
  return portable;
}

}  // namespace sluice
