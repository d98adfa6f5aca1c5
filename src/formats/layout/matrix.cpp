#include "formats/layout/matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/os/cpu_features.h"
#include "base/sizes.h"
#include "formats/layout/floats.h"
#include "formats/layout/planes.h"
#include "formats/layout/superblocks.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace sluice {
namespace {

constexpr int kLeastGroup = 16;

bool is_subscaled(Format format) {
  return format.scheme == Scheme::kSubscaled || format.scheme == Scheme::kSubscaledAffine;
}

bool has_biases(Format format) { return format.scheme == Scheme::kAffine || format.scheme == Scheme::kSubscaledAffine; }

int scales_per_block(Format format) { return is_subscaled(format) ? 1 : format.block_columns() / format.group; }

int subscales_per_block(Format format) { return is_subscaled(format) ? kSubscaledColumns / format.group : 0; }

// Calls step(std::integral_constant<int, bits>).
template <class Step>
void with_bits(int bits, const Step& step) {
  const auto try_each = [&]<int... kBits>(std::integer_sequence<int, kBits...>) {
    ((bits == kBits ? step(std::integral_constant<int, kBits>()) : void()), ...);
  };
  try_each(std::integer_sequence<int, 2, 3, 4, 5, 6, 8>());
}

// A unit's lines, from quad(0) to quad(7), which each give four successive codes in the bytes of a word.
template <int kBits, class Quad>
[[gnu::always_inline]] inline std::array<FourRows, kBits> make_planes(const Quad& quad) {
  constexpr int kLow = kLowPlaneBits<kBits>;
  constexpr int kHigh = kBits - kLow;
  std::array<FourRows, kBits> planes{};
#pragma GCC unroll 8
  for (int index = 0; index < kUnitQuads; ++index) {
    const FourRows codes = quad(index);
    planes[index * kLow / 8] |= (kHigh > 0 ? codes & kPlaneMask<kLow> : codes) << index * kLow % 8;
    if constexpr (kHigh > 0)
      planes[kLow + index * kHigh / 8] |= (codes >> kLow & kPlaneMask<kHigh>) << index * kHigh % 8;
  }
  return planes;
}

// From the stream's order to the planes'.
template <int kBits>
[[gnu::always_inline]] inline std::array<FourRows, kBits> rearrange_unit(std::array<FourRows, kBits> words) {
  if constexpr (kBits == 4) {
    // Nibbles 0 1 2 3 4 5 6 7 become 0 4 1 5 2 6 3 7.
#pragma GCC unroll 4
    for (FourRows& word : words) word = swap_bits(swap_bits(word, 0x0000FF00, 8), 0x00F000F0, 4);
  }
  if constexpr (kBits == 4 || kBits == 8) return words;
  return make_planes<kBits>([&](int quad) __attribute__((always_inline)) {
    constexpr uint32_t kPair = (1U << 2 * kBits) - 1;
    const int bit = 4 * kBits * quad;
    FourRows run = words[bit / 32] >> bit % 32;
    if (bit % 32 + 4 * kBits > 32) run |= words[bit / 32 + 1] << (32 - bit % 32);
    const FourRows pairs = (run & kPair) | (run >> 2 * kBits & kPair) << 16;
    return (pairs & (kPlaneMask<kBits> & 0x00FF00FF)) | (pairs << (8 - kBits) & (kPlaneMask<kBits> & 0xFF00FF00));
  });
}

// Each of these takes four rows, and `lane` is the first one's.
void interleave_floats(const Matrix& matrix, RowPointers rows, int lane, std::byte* panel) {
  const size_t bytes = plain_weight_bytes(matrix);
  std::byte* out = panel + lane * kWordBytes;
  size_t at = 0;
  for (; at + 4 * kWordBytes <= bytes; at += 4 * kWordBytes, out += 4 * kLineBytes)
    store_lines(transpose<4>(rows, at), out);
  for (; at < bytes; at += kWordBytes, out += kLineBytes)
    store_lines<1>({at + kWordBytes <= bytes ? gather<uint32_t>(rows, at) : gather<uint16_t>(rows, at)}, out);
}

#if defined(__x86_64__)
// Every miss of an MLX checkpoint in place passes through here. Each half of a vector takes one unit.
[[gnu::target("avx2")]] void interleave_nibbles_with_avx2(const Matrix& matrix, RowPointers streams, std::byte* words) {
  constexpr int kUnitBytes = 4 * kLineBytes;
  const __m256i middle_bytes_swapped =
      _mm256_broadcastsi128_si256(_mm_set_epi32(0x0F0D0E0C, 0x0B090A08, 0x07050604, 0x03010200));
  const int header_bytes = matrix.header_bytes, block_bytes = matrix.block_bytes;
  size_t offset = 0;
  for (const std::byte* end = words + matrix.panel_bytes; words < end; words += block_bytes) {
    for (int at = header_bytes; at < block_bytes; at += 2 * kUnitBytes, offset += sizeof(__m256i)) {
      __m256i own[4];
#pragma GCC unroll 4
      for (int row = 0; row < 4; ++row) {
        const __m256i bytes = _mm256_shuffle_epi8(
            _mm256_loadu_si256(reinterpret_cast<const __m256i*>(streams[row] + offset)), middle_bytes_swapped);
        const __m256i differing = (bytes ^ _mm256_srli_epi16(bytes, 4)) & _mm256_set1_epi16(0x00F0);
        own[row] = bytes ^ differing ^ _mm256_slli_epi16(differing, 4);
      }
      const __m256i first_low = _mm256_unpacklo_epi32(own[0], own[1]), last_low = _mm256_unpacklo_epi32(own[2], own[3]);
      const __m256i first_high = _mm256_unpackhi_epi32(own[0], own[1]),
                    last_high = _mm256_unpackhi_epi32(own[2], own[3]);
      const __m256i lines[] = {_mm256_unpacklo_epi64(first_low, last_low), _mm256_unpackhi_epi64(first_low, last_low),
                               _mm256_unpacklo_epi64(first_high, last_high),
                               _mm256_unpackhi_epi64(first_high, last_high)};
#pragma GCC unroll 4
      for (int line = 0; line < 4; ++line) {
        std::byte* out = words + at + line * kLineBytes;
        _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(out + kUnitBytes), reinterpret_cast<__m128i*>(out),
                             lines[line]);
      }
    }
  }
}
#endif

template <int kBits>
void interleave_codes(const Matrix& matrix, RowPointers streams, int lane, std::byte* panel) {
#if defined(__x86_64__)
  if (kBits == 4 && matrix.format.block_columns() >= 2 * kUnitColumns && has_avx2())
    return interleave_nibbles_with_avx2(matrix, streams, panel + lane * kWordBytes);
#endif
  const int header_bytes = matrix.header_bytes;
  const int block_bytes = matrix.block_bytes;
  size_t offset = 0;
  for (const std::byte* end = panel + matrix.panel_bytes; panel < end; panel += block_bytes) {
    for (int at = header_bytes; at < block_bytes; at += kBits * kLineBytes, offset += kBits * kWordBytes)
      store_lines(rearrange_unit<kBits>(transpose<kBits>(streams, offset)), panel + at + lane * kWordBytes);
  }
}

// Deals the items out to the blocks' headers, from `header` on.
template <class Item>
void interleave_items(const Matrix& matrix, RowPointers rows, int per_block, int lane, std::byte* header) {
  const size_t block_bytes = matrix.block_bytes;
  for (size_t block = 0, offset = 0, end = matrix.panel_bytes; block < end; block += block_bytes) {
    for (int i = 0; i < per_block; ++i, offset += sizeof(Item)) {
      Item items[4];
#pragma GCC unroll 4
      for (int row = 0; row < 4; ++row) std::memcpy(&items[row], rows[row] + offset, sizeof(Item));
      std::memcpy(header + block + (i * kPanelRows + lane) * sizeof(Item), items, sizeof items);
    }
  }
}

void interleave_four(const Matrix& matrix, const PlainRows& rows, int first, int count, std::byte* panel) {
  const auto four = [&](const std::byte* all, size_t row_bytes) { return four_rows(all, row_bytes, first, count); };
  const Format format = matrix.format;
  const int lane = first % kPanelRows;
  const RowPointers weights = four(rows.weights, plain_weight_bytes(matrix));
  if (format.bits == 0) return interleave_floats(matrix, weights, lane, panel);
  with_bits(format.bits, [&](auto bits) { interleave_codes<bits>(matrix, weights, lane, panel); });
  const size_t scale_bytes = plain_scale_bytes(matrix);
  const auto interleave = format.type == FloatType::kF32 ? interleave_items<uint32_t> : interleave_items<uint16_t>;
  interleave(matrix, four(rows.scales, scale_bytes), scales_per_block(format), lane, panel);
  if (has_biases(format)) interleave(matrix, four(rows.biases, scale_bytes), 1, lane, panel + matrix.scale_bytes);
  if (const int subscales = subscales_per_block(format)) {
    interleave_items<uint8_t>(matrix, four(rows.subscales, matrix.columns / format.group), subscales, lane,
                              panel + matrix.floats_bytes);
  }
}

struct Line {
  float slope;
  float offset;
};

// What turns the codes of a block's `group`, or their table values, into weights.
Line decode_group(const Matrix& matrix, const std::byte* block, int group, int lane) {
  const Format format = matrix.format;
  float scale = load_float(format.type, block + (is_subscaled(format) ? 0 : group * matrix.scale_bytes), lane);
  float bias = has_biases(format) ? load_float(format.type, block + matrix.scale_bytes, lane) : 0;
  if (is_subscaled(format)) {
    const auto subscale =
        static_cast<uint8_t>(block[matrix.header_bytes + (group - subscales_per_block(format)) * kPanelRows + lane]);
    scale *= static_cast<float>(has_biases(format) ? subscale & 15 : static_cast<int8_t>(subscale));
    bias *= -static_cast<float>(subscale >> 4);
  }
  const bool centred = format.scheme == Scheme::kSymmetric || format.scheme == Scheme::kSubscaled;
  return {scale, centred ? -scale * static_cast<float>(1 << (format.bits - 1)) : bias};
}

// Its fixed length lets the compiler use vectors.
void decode_run(const uint8_t* __restrict codes, const int8_t* table, Line line, float* __restrict out) {
  if (table) {
    for (int i = 0; i < kLeastGroup; ++i) out[i] = line.slope * static_cast<float>(table[codes[i]]) + line.offset;
  } else {
    for (int i = 0; i < kLeastGroup; ++i) out[i] = line.slope * static_cast<float>(codes[i]) + line.offset;
  }
}

}  // namespace

size_t float_bytes(FloatType type) { return type == FloatType::kF32 ? 4 : 2; }

const std::vector<Format>& Format::all() {
  static const std::vector<Format> formats = [] {
    std::vector<Format> list;
    for (const FloatType type : {FloatType::kF32, FloatType::kF16, FloatType::kBF16}) {
      list.insert(list.end(), {{type},
                               {type, 4, 32, Scheme::kNonlinear},
                               {type, 4, 32, Scheme::kE2m1},
                               {type, 4, 16, Scheme::kE2m1},
                               {type, 3, 16, Scheme::kSubscaled},
                               {type, 6, 16, Scheme::kSubscaled},
                               {type, 2, 16, Scheme::kSubscaledAffine}});
      for (const int bits : {2, 3, 4, 5, 6, 8}) {
        for (const int group : {32, 64, 128})
          list.insert(list.end(), {{type, bits, group}, {type, bits, group, Scheme::kSymmetric}});
      }
    }
    for (const Superblock& superblock : kSuperblocks) list.push_back(superblock.format);
    return list;
  }();
  return formats;
}

bool Format::has_kernels() const { return std::ranges::find(all(), *this) != all().end(); }

int Format::block_columns() const {
  if (is_subscaled(*this) || is_superblock(scheme)) return kSubscaledColumns;
  return bits == 0 ? 1 : std::max(group, kUnitColumns);
}

std::string Format::name() const {
  if (is_superblock(scheme)) return superblock_of(scheme).name;
  constexpr std::array kSchemes{"affine", "symmetric", "nonlinear", "float", "subscaled", "subscaled-affine"};
  const char* floats = type == FloatType::kF32 ? "f32" : type == FloatType::kF16 ? "f16" : "bf16";
  return bits == 0 ? floats : fmt::format("{}{}-g{}-{}", kSchemes[static_cast<int>(scheme)], bits, group, floats);
}

std::optional<Format> Format::from_name(std::string_view name) {
  const auto found = std::ranges::find(all(), name, &Format::name);
  return found == all().end() ? std::nullopt : std::optional(*found);
}

Matrix make_matrix(Format format, int rows, int columns) {
  Matrix matrix{.format = format, .rows = rows, .columns = columns, .panels = divide_up(rows, kPanelRows)};
  if (format.bits == 0) {
    matrix.panel_bytes = divide_up(plain_weight_bytes(matrix), kWordBytes) * kLineBytes;
  } else {
    matrix.scale_bytes = kPanelRows * static_cast<int>(float_bytes(format.type));
    matrix.block_shift = std::countr_zero(static_cast<unsigned>(format.block_columns()));
    const Superblock* superblock = is_superblock(format.scheme) ? &superblock_of(format.scheme) : nullptr;
    const int floats = superblock ? superblock->floats : scales_per_block(format) + has_biases(format);
    matrix.floats_bytes = floats * matrix.scale_bytes;
    matrix.header_bytes =
        matrix.floats_bytes + (superblock ? superblock->extra_bits : subscales_per_block(format)) * kPanelRows;
    matrix.block_bytes = matrix.header_bytes + kPanelRows * format.block_columns() * format.bits / 8;
    matrix.panel_bytes = static_cast<size_t>(columns >> matrix.block_shift) * matrix.block_bytes;
  }
  matrix.bytes = matrix.panels * matrix.panel_bytes;
  return matrix;
}

size_t plain_weight_bytes(const Matrix& matrix) {
  const size_t columns = matrix.columns;
  return matrix.format.bits == 0 ? columns * float_bytes(matrix.format.type) : columns * matrix.format.bits / 8;
}

size_t plain_scale_bytes(const Matrix& matrix) {
  if (matrix.format.bits == 0) return 0;
  return float_bytes(matrix.format.type) * (matrix.columns >> matrix.block_shift) * scales_per_block(matrix.format);
}

void pack_codes(const uint8_t* codes, size_t count, int bits, std::byte* stream) {
  with_bits(bits, [&](auto width) {
    for (const uint8_t* end = codes + count; codes < end; codes += 8, stream += width) {
      uint64_t run = 0;
      std::memcpy(&run, codes, sizeof run);
      run = (run & 0x00FF00FF00FF00FF) | (run & 0xFF00FF00FF00FF00) >> (8 - width);
      run = (run & 0x0000FFFF0000FFFF) | (run & 0xFFFF0000FFFF0000) >> 2 * (8 - width);
      run = (run & 0x00000000FFFFFFFF) | (run & 0xFFFFFFFF00000000) >> 4 * (8 - width);
      std::memcpy(stream, &run, width);
    }
  });
}

void clear_rows(const Matrix& matrix, int first_lane, std::byte* panel) {
  const auto clear = [&](size_t start, size_t end, size_t item_bytes) {
    for (size_t at = start; at < end; at += kPanelRows * item_bytes)
      std::memset(panel + at + first_lane * item_bytes, 0, (kPanelRows - first_lane) * item_bytes);
  };
  if (matrix.format.bits == 0) return clear(0, matrix.panel_bytes, kWordBytes);
  for (size_t block = 0; block < matrix.panel_bytes; block += matrix.block_bytes) {
    clear(block, block + matrix.floats_bytes, float_bytes(matrix.format.type));
    clear(block + matrix.floats_bytes, block + matrix.header_bytes, 1);
    clear(block + matrix.header_bytes, block + matrix.block_bytes, kWordBytes);
  }
}

void interleave_rows(const Matrix& matrix, const PlainRows& rows, int count, std::byte* panels) {
  for (int first = 0; first < count; first += 4)
    interleave_four(matrix, rows, first, count, panels + first / kPanelRows * matrix.panel_bytes);
  if (count % kPanelRows != 0) clear_rows(matrix, count % kPanelRows, panels + count / kPanelRows * matrix.panel_bytes);
}

void decode_row(const Matrix& matrix, const std::byte* panel, int lane, float* out) {
  const Format format = matrix.format;
  if (format.bits == 0) {
    const int word_shift = format.type == FloatType::kF32 ? 0 : 1;
    for (int column = 0; column < matrix.columns; ++column) {
      out[column] =
          load_float(format.type, panel + (column >> word_shift) * kLineBytes + lane * kWordBytes, column & word_shift);
    }
    return;
  }
  if (is_superblock(format.scheme)) {
    for (int column = 0; column < matrix.columns; column += kSubscaledColumns, panel += matrix.block_bytes)
      decode_superblock(format.scheme, panel, lane, out + column);
    return;
  }
  const int8_t* table = code_values(format.scheme);
  const int columns = format.block_columns();
  std::array<uint8_t, kSubscaledColumns> codes;
  for (const float* end = out + matrix.columns; out < end; panel += matrix.block_bytes) {
    with_bits(format.bits, [&](auto bits) {
      for (int unit = 0; unit < columns / kUnitColumns; ++unit) {
        unpack_unit<bits>(panel + matrix.header_bytes + unit * bits * kLineBytes + lane * kWordBytes,
                          &codes[unit * kUnitColumns]);
      }
    });
    for (int first = 0; first < columns; first += format.group) {
      const Line line = decode_group(matrix, panel, first / format.group, lane);
      for (int i = first; i < first + format.group; i += kLeastGroup, out += kLeastGroup)
        decode_run(&codes[i], table, line, out);
    }
  }
}

}  // namespace sluice
