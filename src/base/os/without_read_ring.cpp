#include "base/io/read_ring.h"

struct io_uring {};

namespace sluice {

std::unique_ptr<ReadRing> ReadRing::create(int) { return nullptr; }

// No ring is ever made, so only the linker asks for these.
ReadRing::~ReadRing() = default;
void ReadRing::start(const FileRange&, std::byte*, int, bool) {}
void ReadRing::submit() {}
void ReadRing::wait(double) {}
std::optional<ReadRing::Completion> ReadRing::collect() { return std::nullopt; }

}  // namespace sluice
