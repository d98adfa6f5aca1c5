// Included in an unnamed namespace, after kLanes. Files for one instruction set call nothing from the standard
// library: the linker could pick their copy of an inline function for the whole program, and older CPUs would crash.

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr int kVectorBytes = 4 * kLanes;
constexpr int kPanelVectors = kPanelRows / kLanes;

template <class Vector>
inline Vector load(const void* source) {
  Vector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

inline void store(float* target, Floats values) { __builtin_memcpy(target, &values, sizeof values); }

inline Floats splat(float value) { return value - Floats{}; }

inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }
