#include "backend/amx_emulator.h"

#if defined(__x86_64__)

#include <ucontext.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace sluice {
namespace {

struct Shapes {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

union Tile {
  uint8_t bytes[16][64];
  int32_t words[16][16];
};

Shapes shapes;
Tile tiles[8];
volatile int product_count;

void require(bool condition) {
  if (!condition) std::abort();
}

// A three-byte VEX prefix, an opcode and ModRM, with what follows.
struct Instruction {
  int prefix, opcode, reg, rm, second;
  bool has_memory;
  uint8_t* address = nullptr;  // Without the index.
  int64_t scaled_index = 0;
  int length = 5;

  explicit Instruction(const greg_t* registers) {
    constexpr int kByNumber[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                 REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const auto* code = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
    require(code[0] == 0xC4 && (code[1] & 31) == 2);
    prefix = code[2] & 3, second = ~code[2] >> 3 & 15, opcode = code[3];
    const int mode = code[4] >> 6;
    reg = code[4] >> 3 & 7, rm = code[4] & 7, has_memory = mode != 3;
    if (!has_memory) return;
    int base = rm;
    if (rm == 4) {
      const int sib = code[length++];
      const int index = (sib >> 3 & 7) | (~code[1] >> 3 & 8);
      if (index != 4) scaled_index = registers[kByNumber[index]] << (sib >> 6);
      base = sib & 7;
    }
    const bool is_relative = mode == 0 && rm == 5;
    int32_t offset = 0;
    if (mode == 1) offset = (code[length++] ^ 128) - 128;
    if (mode == 2 || is_relative) std::memcpy(&offset, code + length, 4), length += 4;
    const greg_t start = is_relative ? registers[REG_RIP] + length : registers[kByNumber[base | (~code[1] >> 2 & 8)]];
    address = reinterpret_cast<uint8_t*>(start + offset);
  }

  bool is(int other_opcode, int other_prefix) const { return opcode == other_opcode && prefix == other_prefix; }
};

void multiply_signed_by_unsigned(int sums, int left, int right) {
  require(sums != left && sums != right && left != right && shapes.rows[sums] == shapes.rows[left] &&
          shapes.row_bytes[sums] == shapes.row_bytes[right] && shapes.row_bytes[left] == 4 * shapes.rows[right]);
  for (int m = 0; m < shapes.rows[sums]; ++m) {
    for (int n = 0; n < shapes.row_bytes[sums] / 4; ++n) {
      for (int k = 0; k < shapes.row_bytes[left]; ++k) {
        tiles[sums].words[m][n] +=
            static_cast<int8_t>(tiles[left].bytes[m][k]) * tiles[right].bytes[k / 4][4 * n + k % 4];
      }
    }
  }
  product_count = product_count + 1;
}

void emulate(int, siginfo_t*, void* context) {
  constexpr int kNone = 0, k66 = 1, kF3 = 2, kF2 = 3;
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const Instruction instruction(registers);
  registers[REG_RIP] += instruction.length;
  if (instruction.is(0x49, kNone)) {  // ldtilecfg, or tilerelease
    shapes = {};
    if (instruction.has_memory) std::memcpy(&shapes, instruction.address + instruction.scaled_index, sizeof shapes);
    return;
  }
  Tile& tile = tiles[instruction.reg];
  require(shapes.palette == 1 && shapes.rows[instruction.reg] > 0);
  if (instruction.is(0x49, kF2)) {
    tile = {};
  } else if (instruction.is(0x5E, kF3)) {
    multiply_signed_by_unsigned(instruction.reg, instruction.rm, instruction.second);
  } else {
    const bool is_store = instruction.is(0x4B, kF3);
    require(is_store || instruction.is(0x4B, kF2) || instruction.is(0x4B, k66));
    for (int row = 0; row < shapes.rows[instruction.reg]; ++row) {
      uint8_t* memory = instruction.address + row * instruction.scaled_index;
      std::memcpy(is_store ? memory : tile.bytes[row], is_store ? tile.bytes[row] : memory,
                  shapes.row_bytes[instruction.reg]);
    }
  }
}

}  // namespace

AmxEmulator::AmxEmulator() {
  struct sigaction action {};
  action.sa_sigaction = emulate;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, &earlier_);
}

AmxEmulator::~AmxEmulator() { sigaction(SIGILL, &earlier_, nullptr); }

int AmxEmulator::products() { return product_count; }

bool AmxEmulator::is_released() { return shapes.palette == 0; }

}  // namespace sluice

#endif
