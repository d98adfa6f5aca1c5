// Where each GGUF type keeps its scales and codes. A streamed expert passes through here on every miss, so the code
// works on kLanes rows at once, and its loops are unrolled until every shift is a constant. It is compiled once for
// each instruction set, which gives `Lanes`, a word of each of those rows, `LanePointers`, and the functions of
// planes.h.
//
// A type converts kColumns of each row, which take kBytes in the file.

// Some rows' places in the file and in a panel.
struct BlockCursor {
  LanePointers rows;
  size_t offset;
  std::byte* block;
  int lane;
  float tensor_scale;

  template <class Item>
  [[gnu::always_inline]] Lanes item(int at) const {
    return gather<Item>(rows, offset + at);
  }
  template <int kWords>
  [[gnu::always_inline]] std::array<Lanes, kWords> words(int at) const {
    return transpose<kWords>(rows, offset + at);
  }

  // `at` is the place in the block of the first row's item.
  template <class Item>
  [[gnu::always_inline]] void put(int at, Lanes items) const {
    store_items<Item>(items, block + at + lane * sizeof(Item));
  }
  template <size_t kLines>
  [[gnu::always_inline]] void put(int at, const std::array<Lanes, kLines>& lines) const {
    store_lines(lines, block + at + lane * kWordBytes);
  }
  // The block's scale is its float number 0, and its bias number 1.
  [[gnu::always_inline]] void copy_f16(int from, int number) const {
    put<uint16_t>(number * kPanelRows * 2, item<uint16_t>(from));
  }
};

template <size_t kWords>
[[gnu::always_inline]] inline Lanes bits_at(const std::array<Lanes, kWords>& words, int first_bit, int bits) {
  return words[first_bit / 32] >> first_bit % 32 & ((1U << bits) - 1);
}

// In each byte, word w's field f changes places with word f's field w.
template <int kBits>
[[gnu::always_inline]] inline void transpose_fields(Lanes* words) {
#pragma GCC unroll 4
  for (int bits = 4; bits >= kBits; bits /= 2) {
    const uint32_t mask = 0x01010101U * (bits == 4 ? 0x0F : bits == 2 ? 0x33 : 0x55);
#pragma GCC unroll 8
    for (int word = 0; word < 8 / kBits; ++word) {
      if (word & bits / kBits) continue;
      Lanes &first = words[word], &second = words[word + bits / kBits];
      const Lanes differing = (first >> bits ^ second) & mask;
      first ^= differing << bits;
      second ^= differing;
    }
  }
}

// Moves a plane of kColumns codes of kBits to the line at `at`, and on to the same place in later units. The file cuts
// a plane into stretches of kWidth bytes. The lowest kBits of a stretch's bytes are kWidth successive codes, the bits
// above them the next kWidth, and so on.
template <int kBits, int kWidth, int kColumns>
[[gnu::always_inline]] inline void move_plane(const BlockCursor& cursor, int from, int at, int unit_bytes = 0) {
  constexpr int kFields = 8 / kBits, kLineColumns = 4 * kFields;
  constexpr int kWords = kFields > 4 ? kFields : 4;  // Taken together.
#pragma GCC unroll 8
  for (int start = 0; start < kColumns / kFields; start += kWords * kWordBytes) {
    auto words = cursor.words<kWords>(from + start);
#pragma GCC unroll 8
    for (int word = 0; word < kWords; ++word) {
      if (word % kFields == 0) transpose_fields<kBits>(&words[word]);
      const int byte = start + word / kFields * kLineColumns;
      const int column = (byte / kWidth * kFields + word % kFields) * kWidth + byte % kWidth;
      cursor.put<1>(at + column / kUnitColumns * unit_bytes + column % kUnitColumns / kLineColumns * kLineBytes,
                    {words[word]});
    }
  }
}

// The 16 bytes that follow `from` in many types: columns 0 to 15 in the low nibbles, and 16 to 31 in the high ones.
[[gnu::always_inline]] inline void put_nibbles(const BlockCursor& cursor, int from, int at) {
  move_plane<4, 16, kUnitColumns>(cursor, from, at);
}

// An f16 scale, then an f16 bias if the scheme has one, then fifth bits if the width has them, then the rest.
template <int kBits, Scheme kScheme>
struct SmallBlock {
  static constexpr Format kFormat{FloatType::kF16, kBits, 32, kScheme};
  static constexpr int kFloats = kScheme == Scheme::kAffine ? 2 : 1;
  static constexpr int kColumns = 32, kBytes = 2 * kFloats + 4 * kBits;

  static void convert(const BlockCursor& cursor) {
    constexpr int kLines = 2 * kFloats * kPanelRows;
    for (int number = 0; number < kFloats; ++number) cursor.copy_f16(2 * number, number);
    if constexpr (kBits == 8) {
      auto codes = cursor.words<8>(2);
#pragma GCC unroll 8
      for (Lanes& word : codes) word ^= 0x80808080;  // They are stored with a sign.
      cursor.put(kLines, codes);
    } else {
      put_nibbles(cursor, kBytes - 16, kLines);
    }
    if constexpr (kBits == 5) {
      // Bit 4q + i goes to 8i + q.
      const Lanes fifths = swap_bits(swap_bits(cursor.item<uint32_t>(2 * kFloats), 0x0000CCCC, 14), 0x00AA00AA, 7);
      cursor.put<1>(kLines + 4 * kLineBytes, {swap_bits(swap_bits(fifths, 0x0A0A0A0A, 3), 0x0C0C0C0C, 2)});
    }
  }
};

// Subscales[16], bit pairs[64], scale, bias.
struct Q2K {
  static constexpr Format kFormat{FloatType::kF16, 2, 16, Scheme::kSubscaledAffine};
  static constexpr int kColumns = 256, kBytes = 84;

  static void convert(const BlockCursor& cursor) {
    cursor.copy_f16(80, 0), cursor.copy_f16(82, 1);
    for (int group = 0; group < 16; ++group) cursor.put<uint8_t>((4 + group) * kPanelRows, cursor.item<uint8_t>(group));
    move_plane<2, 32, kColumns>(cursor, 16, 20 * kPanelRows, 2 * kLineBytes);
  }
};

// Nibbles[128], bit pairs[64], subscales[16], scale.
struct Q6K {
  static constexpr Format kFormat{FloatType::kF16, 6, 16, Scheme::kSubscaled};
  static constexpr int kColumns = 256, kBytes = 210;

  static void convert(const BlockCursor& cursor) {
    cursor.copy_f16(208, 0);
    for (int group = 0; group < 16; ++group)
      cursor.put<uint8_t>((2 + group) * kPanelRows, cursor.item<uint8_t>(192 + group));
    move_plane<4, 64, kColumns>(cursor, 0, 18 * kPanelRows, 6 * kLineBytes);
    move_plane<2, 32, kColumns>(cursor, 128, 18 * kPanelRows + 4 * kLineBytes, 6 * kLineBytes);
  }
};

template <Scheme kScheme, int kStoredBytes>
struct StoredSuperblock {
  using Type = SuperblockType<kScheme>;
  static constexpr Format kFormat = superblock_of(kScheme).format;
  static constexpr int kColumns = kSubscaledColumns, kBytes = kStoredBytes;

  static constexpr int unit_at(int unit) { return Type::kHeaderBytes + unit * Type::kUnitBytes; }

  // From extras(unit).
  template <class Extras>
  [[gnu::always_inline]] static void put_extras(const BlockCursor& cursor, const Extras& extras) {
    std::array<Lanes, kSuperblockUnits> all;
#pragma GCC unroll 8
    for (int unit = 0; unit < kSuperblockUnits; ++unit) all[unit] = extras(unit);
#pragma GCC unroll 4
    for (int index = 0; index < Type::kExtraPlanes; ++index) {
      const auto plane = Type::plane(index);
      Lanes byte{};
#pragma GCC unroll 8
      for (int unit = 0; unit < kSuperblockUnits; ++unit) {
        byte |= (all[unit] >> plane.first_bit & ((1U << plane.bits) - 1)) << plane.shift(unit);
        if (plane.shift(unit + 1) == 0) cursor.put<uint8_t>(plane.offset(unit), byte), byte = Lanes{};
      }
    }
  }
};

// Third bits[32], bit pairs[64], the factors' nibbles[8] and bit pairs[4], scale.
struct Q3K : StoredSuperblock<Scheme::kQ3K, 110> {
  static void convert(const BlockCursor& cursor) {
    cursor.copy_f16(108, 0);
    const auto factors = cursor.words<3>(96);
    const auto factor = [&](int i) {
      return bits_at(factors, i % 8 * 8 + i / 8 * 4, 4) | bits_at(factors, 64 + i % 4 * 8 + i / 4 * 2, 2) << 4;
    };
    put_extras(cursor, [&](int unit) { return factor(2 * unit) | factor(2 * unit + 1) << 6; });
    move_plane<2, 32, kColumns>(cursor, 32, unit_at(0), Type::kUnitBytes);
    move_plane<1, 32, kColumns>(cursor, 0, unit_at(0) + 2 * kLineBytes, Type::kUnitBytes);
  }
};

// Scale, bias, eight 6-bit factors of each[12], fifth bits[32] if the width has them, nibbles[128].
template <Scheme kScheme, int kBits>
struct AffineK : StoredSuperblock<kScheme, 16 + 32 * kBits> {
  static void convert(const BlockCursor& cursor) {
    const auto header = cursor.words<4>(0);
    cursor.copy_f16(0, 0), cursor.copy_f16(2, 1);
    const auto factor = [&](int unit, int of_bias) {
      const int own = 32 + 32 * of_bias + unit % 4 * 8;
      if (unit < 4) return bits_at(header, own, 6);
      return bits_at(header, 96 + unit % 4 * 8 + 4 * of_bias, 4) | bits_at(header, own + 6, 2) << 4;
    };
    AffineK::put_extras(cursor, [&](int unit) { return factor(unit, 0) | factor(unit, 1) << 6; });
    constexpr int kLines = AffineK::unit_at(0), kUnitBytes = kBits * kLineBytes;
    move_plane<4, 32, AffineK::kColumns>(cursor, AffineK::kBytes - 128, kLines, kUnitBytes);
    if (kBits == 5) move_plane<1, 32, AffineK::kColumns>(cursor, 16, kLines + 4 * kLineBytes, kUnitBytes);
  }
};

// Scale, its eight factors' bit pairs[2] and nibbles[4], nibbles[128].
struct Iq4Xs : StoredSuperblock<Scheme::kIq4Xs, 136> {
  static void convert(const BlockCursor& cursor) {
    const auto header = cursor.words<2>(0);
    cursor.copy_f16(0, 0);
    put_extras(cursor,
               [&](int unit) { return bits_at(header, 32 + 4 * unit, 4) | bits_at(header, 16 + 2 * unit, 2) << 4; });
    for (int unit = 0; unit < kSuperblockUnits; ++unit) put_nibbles(cursor, 8 + 16 * unit, unit_at(unit));
  }
};

// Eight times an exponent and nibbles[16].
struct Mxfp4 : StoredSuperblock<Scheme::kMxfp4, 8 * 17> {
  static void convert(const BlockCursor& cursor) {
    put_extras(cursor, [&](int unit) { return cursor.item<uint8_t>(17 * unit); });
    for (int unit = 0; unit < kSuperblockUnits; ++unit) put_nibbles(cursor, 17 * unit + 1, unit_at(unit));
  }
};

// For rows that are not whole superblocks.
struct NarrowMxfp4 {
  static constexpr Format kFormat{FloatType::kBF16, 4, 32, Scheme::kE2m1};
  static constexpr int kColumns = 32, kBytes = 17;

  static void convert(const BlockCursor& cursor) {
    constexpr uint32_t kNanExponent = 255, kInfinity = 0x7F80;
    const Lanes exponent = cursor.item<uint8_t>(0);
    cursor.put<uint16_t>(0, exponent == kNanExponent ? kInfinity + Lanes{} : Mxfp4::Type::factor(exponent, 0) >> 16);
    put_nibbles(cursor, 1, 2 * kPanelRows);
  }
};

// Four times the scales of four groups and their nibbles[32].
struct Nvfp4 : StoredSuperblock<Scheme::kNvfp4, 4 * 36> {
  // Its readers take no sign from a scale, and take its NaN for zero.
  static Lanes group_scale(const BlockCursor& cursor, int group) {
    const Lanes byte = cursor.item<uint8_t>(group / 4 * 36 + group % 4);
    return byte == 0x7F ? Lanes{} : byte & 0x7F;
  }

  static void put_unit(const BlockCursor& cursor, int unit, int at) {
    move_plane<4, 8, kUnitColumns>(cursor, unit / 2 * 36 + 4 + unit % 2 * 16, at);
  }

  static void convert(const BlockCursor& cursor) {
    cursor.put<uint32_t>(0, std::bit_cast<uint32_t>(cursor.tensor_scale) + Lanes{});
    put_extras(cursor,
               [&](int unit) { return group_scale(cursor, 2 * unit) | group_scale(cursor, 2 * unit + 1) << 7; });
    for (int unit = 0; unit < kSuperblockUnits; ++unit) put_unit(cursor, unit, unit_at(unit));
  }
};

// For rows that are not whole superblocks.
struct NarrowNvfp4 {
  static constexpr Format kFormat{FloatType::kF32, 4, 16, Scheme::kE2m1};
  static constexpr int kColumns = 64, kBytes = 36;

  static void convert(const BlockCursor& cursor) {
    using Floats = float __attribute__((vector_size(sizeof(Lanes))));
    constexpr int kBlockBytes = 6 * kLineBytes;
    for (int group = 0; group < 4; ++group) {
      const Lanes factor = Nvfp4::Type::factor(Nvfp4::group_scale(cursor, group), 0);
      const Floats scale = cursor.tensor_scale * Nvfp4::Type::kMultiplier * __builtin_convertvector(factor, Floats);
      cursor.put<uint32_t>(group / 2 * kBlockBytes + group % 2 * kLineBytes, std::bit_cast<Lanes>(scale));
    }
    for (int unit = 0; unit < 2; ++unit) Nvfp4::put_unit(cursor, unit, unit * kBlockBytes + 2 * kLineBytes);
  }
};

// The types with a codebook. A word of four indices changes its order to that of byte_of_entry().
[[gnu::always_inline]] inline Lanes paired_indices(Lanes indices) { return swap_bits(indices, 0x0000FF00, 8); }

// From a byte for each eight weights to the order of all_signs().
[[gnu::always_inline]] inline Lanes spread_signs(Lanes bytes) {
  return swap_bits(swap_bits(bytes, 0x0000CCCC, 14), 0x00AA00AA, 7);
}

// The same from four times seven signs, and four more bits that stay where they are.
[[gnu::always_inline]] inline Lanes spread_even_signs(Lanes word) {
  Lanes bytes{};
#pragma GCC unroll 4
  for (int octet = 0; octet < 4; ++octet) bytes |= word << octet & 0x7FU << 8 * octet;
  return spread_signs(bytes) | (word & 0xF0000000);
}

// Scale, and for each unit four indices and a word of signs and factor.
struct Iq2Xxs : StoredSuperblock<Scheme::kIq2Xxs, 66> {
  static void convert(const BlockCursor& cursor) {
    cursor.copy_f16(0, 0);
    const auto words = cursor.words<16>(2);
    for (int unit = 0; unit < kSuperblockUnits; ++unit)
      cursor.put<2>(unit_at(unit), {paired_indices(words[2 * unit]), spread_even_signs(words[2 * unit + 1])});
  }
};

// Scale, 32 times a 9-bit index and seven signs, the factors' nibbles[8].
struct Iq2Xs : StoredSuperblock<Scheme::kIq2Xs, 74> {
  static void convert(const BlockCursor& cursor) {
    cursor.copy_f16(0, 0);
    put_extras(cursor, [&](int unit) { return cursor.item<uint8_t>(66 + unit); });
    const auto words = cursor.words<16>(2);
    for (int unit = 0; unit < kSuperblockUnits; ++unit) {
      const Lanes first = words[2 * unit], second = words[2 * unit + 1];
      const Lanes upper = paired_indices((first >> 8 & 0x00FF00FF) | (second & 0xFF00FF00));
      cursor.put<2>(unit_at(unit), {(first & 0x00FF00FF) | (second << 8 & 0xFF00FF00),
                                    spread_signs((upper >> 1 & 0x7F7F7F7F) | (upper << 7 & 0x80808080))});
    }
  }
};

// Scale, indices[32], signs[32], the indices' high bit pairs[8], the factors' nibbles[8].
struct Iq2S : StoredSuperblock<Scheme::kIq2S, 82> {
  static void convert(const BlockCursor& cursor) {
    cursor.copy_f16(0, 0);
    const auto rest = cursor.words<4>(66);
    put_extras(cursor, [&](int unit) { return bits_at(rest, 64 + 8 * unit, 8) | bits_at(rest, 8 * unit, 8) << 8; });
    const auto words = cursor.words<16>(2);
    for (int unit = 0; unit < kSuperblockUnits; ++unit)
      cursor.put<2>(unit_at(unit), {paired_indices(words[unit]), spread_signs(words[8 + unit])});
  }
};

// Scale, indices[64], and for each unit a word of signs and factor.
struct Iq3Xxs : StoredSuperblock<Scheme::kIq3Xxs, 98> {
  static void convert(const BlockCursor& cursor) {
    cursor.copy_f16(0, 0);
    const auto words = cursor.words<24>(2);
    for (int unit = 0; unit < kSuperblockUnits; ++unit) {
      cursor.put<3>(unit_at(unit), {paired_indices(words[2 * unit]), paired_indices(words[2 * unit + 1]),
                                    spread_even_signs(words[16 + unit])});
    }
  }
};

// Scale, indices[64], their ninth bits[8], signs[32], the factors' nibbles[4].
struct Iq3S : StoredSuperblock<Scheme::kIq3S, 110> {
  static void convert(const BlockCursor& cursor) {
    cursor.copy_f16(0, 0);
    const auto words = cursor.words<27>(2);
    put_extras(cursor, [&](int unit) {
      return bits_at(words, 26 * 32 + 4 * unit, 4) | bits_at(words, 16 * 32 + 8 * unit, 8) << 4;
    });
    for (int unit = 0; unit < kSuperblockUnits; ++unit) {
      cursor.put<3>(unit_at(unit), {paired_indices(words[2 * unit]), paired_indices(words[2 * unit + 1]),
                                    spread_signs(words[18 + unit])});
    }
  }
};

// Scale, indices[32], and for each unit 16 bits: four times an index's three high bits, the factor and the shift.
struct Iq1S : StoredSuperblock<Scheme::kIq1S, 50> {
  static void convert(const BlockCursor& cursor) {
    cursor.copy_f16(0, 0);
    const auto words = cursor.words<12>(2);
    put_extras(cursor, [&](int unit) {
      const Lanes own = bits_at(words, 8 * 32 + 16 * unit, 16);
      return (own >> 12 & 7) | (own & 0xFFF) << 3 | (own & 0x8000);
    });
    for (int unit = 0; unit < kSuperblockUnits; ++unit) cursor.put<1>(unit_at(unit), {paired_indices(words[unit])});
  }
};

// Indices[32], a nibble for each with its three high bits and its shift[16], and four times 16 bits: four factors and
// a nibble of the scale.
struct Iq1M : StoredSuperblock<Scheme::kIq1M, 56> {
  static void convert(const BlockCursor& cursor) {
    constexpr int kNibbles = 8 * 32, kFactors = 12 * 32;
    const auto words = cursor.words<14>(0);
    Lanes scale{};
    for (int i = 0; i < 4; ++i) scale |= bits_at(words, kFactors + 16 * i + 12, 4) << 4 * i;
    cursor.put<uint16_t>(0, scale);
    put_extras(cursor, [&](int unit) {
      Lanes extras = bits_at(words, kFactors + unit / 2 * 16 + unit % 2 * 6, 6);
#pragma GCC unroll 4
      for (int entry = 0; entry < 4; ++entry) {
        const Lanes nibble = bits_at(words, kNibbles + 16 * unit + 4 * entry, 4);
        extras |= (nibble & 7) << (6 + 3 * entry) | nibble >> 3 << (18 + entry);
      }
      return extras;
    });
    for (int unit = 0; unit < kSuperblockUnits; ++unit) cursor.put<1>(unit_at(unit), {paired_indices(words[unit])});
  }
};

template <class Layout>
[[gnu::flatten]] void arrange_blocks(const Matrix& matrix, const std::byte* rows, int count, float tensor_scale,
                                     std::byte* panel) {
  const int step_bytes = (Layout::kColumns >> matrix.block_shift) * matrix.block_bytes;
  const size_t row_bytes = static_cast<size_t>(matrix.columns / Layout::kColumns) * Layout::kBytes;
  const std::byte* end = panel + matrix.panel_bytes;
  for (int lane = 0; lane < count; lane += kLanes) {
    BlockCursor cursor{{}, 0, panel, lane, tensor_scale};
    for (int i = 0; i < kLanes; ++i) cursor.rows[i] = rows + (lane + i < count ? lane + i : count - 1) * row_bytes;
    for (; cursor.block < end; cursor.block += step_bytes, cursor.offset += Layout::kBytes) Layout::convert(cursor);
  }
}

// `values` is the size of a block in the file.
template <class Layout>
constexpr BlockType block_type(uint32_t id, const char* name, int values = Layout::kColumns,
                               bool has_tensor_scale = false) {
  return {id,
          name,
          values,
          Layout::kBytes * values / Layout::kColumns,
          Layout::kFormat,
          arrange_blocks<Layout>,
          has_tensor_scale};
}

// Of two with one id, the first is smaller and needs wider rows.
constexpr std::array kTypes{
    BlockType{0, "F32", 1, 4, {FloatType::kF32}},
    BlockType{1, "F16", 1, 2, {FloatType::kF16}},
    BlockType{30, "BF16", 1, 2, {FloatType::kBF16}},
    block_type<SmallBlock<4, Scheme::kSymmetric>>(2, "Q4_0"),
    block_type<SmallBlock<4, Scheme::kAffine>>(3, "Q4_1"),
    block_type<SmallBlock<5, Scheme::kSymmetric>>(6, "Q5_0"),
    block_type<SmallBlock<5, Scheme::kAffine>>(7, "Q5_1"),
    block_type<SmallBlock<8, Scheme::kSymmetric>>(8, "Q8_0"),
    block_type<Q2K>(10, "Q2_K"),
    block_type<Q3K>(11, "Q3_K"),
    block_type<AffineK<Scheme::kQ4K, 4>>(12, "Q4_K"),
    block_type<AffineK<Scheme::kQ5K, 5>>(13, "Q5_K"),
    block_type<Q6K>(14, "Q6_K"),
    block_type<Iq1S>(19, "IQ1_S"),
    block_type<Iq1M>(29, "IQ1_M"),
    block_type<Iq2Xxs>(16, "IQ2_XXS"),
    block_type<Iq2Xs>(17, "IQ2_XS"),
    block_type<Iq2S>(22, "IQ2_S"),
    block_type<Iq3Xxs>(18, "IQ3_XXS"),
    block_type<Iq3S>(21, "IQ3_S"),
    block_type<SmallBlock<4, Scheme::kNonlinear>>(20, "IQ4_NL"),
    block_type<Iq4Xs>(23, "IQ4_XS"),
    block_type<Mxfp4>(39, "MXFP4", 32),
    block_type<NarrowMxfp4>(39, "MXFP4"),
    block_type<Nvfp4>(40, "NVFP4", 64, true),
    block_type<NarrowNvfp4>(40, "NVFP4", 64, true),
};
