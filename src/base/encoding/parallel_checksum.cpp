// One core hashes no faster than it can read memory, and an expert waits for that. The library has no way to share the
// work, but XXH3 allows it: a block only adds to the state, which is scrambled between blocks. So the blocks' sums are
// taken apart, and then folded in order. The names and constants are those of xxHash's specification.

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "base/encoding/checksum.h"
#include "base/os/cpu_features.h"
#include "base/sizes.h"
#include "base/thread_pool.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace sluice {
namespace xxh3 {
namespace {

constexpr size_t kStripeBytes = 64, kBlockBytes = 1024, kSecretBytes = 192;
constexpr uint64_t kPrime32 = 0x9E3779B1, kPrime64 = 0x9E3779B185EBCA87;

using State = std::array<uint64_t, 8>;

constexpr State kStart{0xC2B2AE3D,         kPrime64,   0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
                       0x85EBCA77C2B2AE63, 0x85EBCA77, 0x27D4EB2F165667C5, kPrime32};

uint64_t word_at(const std::byte* bytes, size_t index) {
  uint64_t word = 0;
  std::memcpy(&word, bytes + index * sizeof word, sizeof word);
  return word;
}

const std::byte* default_secret() {
  static const auto kSecret = [] {
    std::array<std::byte, kSecretBytes> secret{};
    XXH3_generateSecret_fromSeed(secret.data(), 0);
    return secret;
  }();
  return kSecret.data();
}

State add_stripes(State state, const std::byte* input, const std::byte* secret, size_t stripes) {
  for (size_t stripe = 0; stripe < stripes; ++stripe, input += kStripeBytes, secret += sizeof(uint64_t)) {
    __builtin_prefetch(input + 2 * kBlockBytes);
#pragma GCC unroll 8
    for (size_t i = 0; i < state.size(); ++i) {
      const uint64_t keyed = word_at(input, i) ^ word_at(secret, i);
      state[i ^ 1] += word_at(input, i);
      state[i] += (keyed & 0xFFFFFFFF) * (keyed >> 32);
    }
  }
  return state;
}

State sum_block(const std::byte* block, const std::byte* secret) {
  return add_stripes({}, block, secret, kBlockBytes / kStripeBytes);
}

#if defined(__x86_64__)
// Compilers do not find the multiplication of 32-bit halves.
[[gnu::target("avx2")]] State sum_block_with_avx2(const std::byte* block, const std::byte* secret) {
  __m256i sums[2] = {};
#pragma GCC unroll 32
  for (size_t i = 0; i < kBlockBytes / sizeof(__m256i); ++i) {
    if (i % 2 == 0) __builtin_prefetch(block + 2 * kBlockBytes + i / 2 * kStripeBytes);
    const __m256i input = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(block) + i);
    const __m256i keyed = input ^ _mm256_loadu_si256(reinterpret_cast<const __m256i*>(secret + i / 2 * 8) + i % 2);
    sums[i % 2] = _mm256_add_epi64(_mm256_add_epi64(sums[i % 2], _mm256_shuffle_epi32(input, 0x4E)),
                                   _mm256_mul_epu32(keyed, _mm256_srli_epi64(keyed, 32)));
  }
  return std::bit_cast<State>(sums);
}

auto choose_sum_block() { return has_avx2() ? sum_block_with_avx2 : sum_block; }
#else
auto choose_sum_block() { return sum_block; }
#endif

uint64_t finish(const State& state, size_t length, const std::byte* secret) {
  uint64_t hash = length * kPrime64;
  for (size_t i = 0; i < state.size(); i += 2) {
    const __uint128_t product =
        __uint128_t{state[i] ^ word_at(secret + 11, i)} * (state[i + 1] ^ word_at(secret + 11, i + 1));
    hash += static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }
  hash = (hash ^ hash >> 37) * 0x165667919E3779F9;
  return hash ^ hash >> 32;
}

uint64_t hash_in_parallel(std::span<const std::byte> bytes, ThreadPool& threads) {
  constexpr size_t kTaskBlocks = 64;
  const std::byte* secret = default_secret();
  const auto sum = choose_sum_block();
  // Not cleared, or this core would take their cache lines away from the others.
  const size_t blocks = (bytes.size() - 1) / kBlockBytes;
  const auto memory = std::make_unique_for_overwrite<State[]>(blocks);
  const std::span sums(memory.get(), blocks);
  threads.run(static_cast<int>(divide_up(sums.size(), kTaskBlocks)), [&](int task) {
    for (size_t block = task * kTaskBlocks; block < std::min(sums.size(), (task + 1) * kTaskBlocks); ++block)
      sums[block] = sum(&bytes[block * kBlockBytes], secret);
  });
  const std::byte* last_secret = secret + kSecretBytes - kStripeBytes;
  State state = kStart;
  for (const State& added : sums) {
    __builtin_prefetch(&added + kTaskBlocks / 2);
#pragma GCC unroll 8
    for (size_t i = 0; i < state.size(); ++i) {
      const uint64_t value = state[i] + added[i];
      state[i] = (value ^ value >> 47 ^ word_at(last_secret, i)) * kPrime32;
    }
  }
  const std::span rest = bytes.subspan(sums.size() * kBlockBytes);
  state = add_stripes(state, rest.data(), secret, (rest.size() - 1) / kStripeBytes);
  return finish(add_stripes(state, bytes.last(kStripeBytes).data(), last_secret - 7, 1), bytes.size(), secret);
}

}  // namespace
}  // namespace xxh3

uint64_t checksum(std::span<const std::byte> bytes, ThreadPool& threads) {
  const bool is_worth_it = threads.threads() > 1 && bytes.size() >= 256 * kKiB;
  return is_worth_it ? xxh3::hash_in_parallel(bytes, threads) : checksum(bytes);
}

}  // namespace sluice
