// Sums go through shared memory, so that no kernel depends on the size of a subgroup.

const int kSummingThreads = 16;
shared float terms[gl_WorkGroupSize.x];
shared float subtotals[kSummingThreads];

// All threads call it, and all get the result.
float workgroup_sum(float term) {
  terms[THREAD] = term;
  barrier();
  if (THREAD < kSummingThreads) {
    precise float subtotal = 0;
    [[unroll]] for (int i = 0; i < gl_WorkGroupSize.x; i += kSummingThreads) subtotal += terms[i + THREAD];
    subtotals[THREAD] = subtotal;
  }
  barrier();
  precise float total = 0;
  [[unroll]] for (int i = 0; i < kSummingThreads; ++i) total += subtotals[i];
  return total;
}

// What a norm multiplies by, besides its gains. `squares` is the thread's share.
float norm_factor(NormAt norm, float squares, int count) {
  precise float factor = norm.scale * inversesqrt(workgroup_sum(squares) / count + norm.epsilon);
  return factor;
}

float norm_factor(NormAt norm, Floats values, int count) {
  float squares = 0;
  for (int i = THREAD; i < count; i += int(gl_WorkGroupSize.x)) squares += values.at[i] * values.at[i];
  return norm_factor(norm, squares, count);
}
