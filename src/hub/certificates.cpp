#include "hub/certificates.h"

#include "base/error.h"
#include "base/os/system.h"

namespace sluice {

std::filesystem::path find_certificates() {
  for (const char* file : {
           "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch, Gentoo, NixOS
           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora, RHEL
           "/etc/ssl/ca-bundle.pem",                             // SUSE
           "/etc/ssl/cert.pem",
       }) {
    if (std::error_code missing; std::filesystem::is_regular_file(file, missing)) return file;
  }
  try {
    return bundled_folder("certificates") / "cacert.pem";
  } catch (const Error&) {
    return {};
  }
}

}  // namespace sluice
