// Cooperative matrices with F16 factors and F32 sums, in a workgroup of 128 threads. It comes before all other code.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

// The device's shape: kM by kK times kK by kN.
layout(constant_id = 8) const int kM = 16;
layout(constant_id = 9) const int kN = 16;
layout(constant_id = 10) const int kK = 16;
layout(constant_id = 11) const int kSubgroupSize = 32;

const int kSubgroups = 128 / kSubgroupSize;
#define SUBGROUP int(gl_SubgroupID)

#define Left coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>

const int kByRows = gl_CooperativeMatrixLayoutRowMajor, kByColumns = gl_CooperativeMatrixLayoutColumnMajor;
