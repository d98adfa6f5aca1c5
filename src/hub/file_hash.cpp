#include "hub/file_hash.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include "base/error.h"
#include "base/sizes.h"

namespace sluice {

FileHash::FileHash(const HubFile& file, std::string subject, std::atomic<int64_t>& spare_bytes)
    : file_(file), subject_(std::move(subject)), spare_bytes_(spare_bytes) {
  if (file.hash.empty()) return;
  const bool is_git_blob = file.hash.size() == 40;
  context_.reset(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context_ || !EVP_DigestInit_ex(context_.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr)) {
    fail("OpenSSL could not start a hash");
  }
  if (is_git_blob) digest(fmt::format("blob {}", file.bytes) + '\0');
}

void FileHash::add(uint64_t offset, const SharedBytes& piece) {
  const std::lock_guard lock(mutex_);
  if (!context_) return;
  waiting_.emplace(offset, piece);
  spare_bytes_ -= std::ssize(*piece);
  while (!waiting_.empty() && waiting_.begin()->first <= hashed_bytes_) {
    const auto next = waiting_.extract(waiting_.begin());
    const std::string_view bytes = *next.mapped();
    spare_bytes_ += std::ssize(bytes);
    if (next.key() + bytes.size() <= hashed_bytes_) continue;
    digest(bytes.substr(hashed_bytes_ - next.key()));
    hashed_bytes_ = next.key() + bytes.size();
  }
  if (hashed_bytes_ == file_.bytes) {
    compare();
  } else if (spare_bytes_ < 0 && !waiting_.empty()) {
    stop();
  }
}

void FileHash::add_whole(const ByteSource& file) {
  for (uint64_t offset = 0; offset < file.size(); offset += kMiB) {
    const auto piece = std::make_shared<std::string>(std::min(kMiB, file.size() - offset), '\0');
    file.read(offset, std::as_writable_bytes(std::span(*piece)));
    add(offset, piece);
  }
}

bool FileHash::matched() const {
  const std::lock_guard lock(mutex_);
  return matched_;
}

std::vector<Extent> FileHash::gaps() const {
  const std::lock_guard lock(mutex_);
  std::vector<Extent> gaps;
  if (!context_) return gaps;
  uint64_t covered = hashed_bytes_;
  for (const auto& [offset, piece] : waiting_) {
    if (offset > covered) gaps.push_back({covered, offset - covered});
    covered = std::max(covered, offset + piece->size());
  }
  if (covered < file_.bytes) gaps.push_back({covered, file_.bytes - covered});
  return gaps;
}

void FileHash::digest(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

void FileHash::compare() {
  std::vector<unsigned char> value(file_.hash.size() / 2);
  EVP_DigestFinal_ex(context_.get(), value.data(), nullptr);
  stop();
  const std::string found = fmt::format("{:02x}", fmt::join(value, ""));
  if (found != file_.hash) fail("{} is damaged: its hash is {}, but the hub lists {}", subject_, found, file_.hash);
  matched_ = true;
}

void FileHash::stop() {
  for (const auto& [offset, piece] : waiting_) spare_bytes_ += std::ssize(*piece);
  waiting_.clear();
  context_.reset();
}

}  // namespace sluice
