// One head in a workgroup, of which each thread has four successive columns. Those past the head's size are zero.

shared float whole_head[kMaxHeadSize];

vec4 load_quad(Floats head, int size) {
  vec4 quad;
  [[unroll]] for (int i = 0; i < 4; ++i) quad[i] = 4 * THREAD + i < size ? head.at[4 * THREAD + i] : 0;
  return quad;
}

// `angles` is the cosines of so many pairs, then the sines. A workgroup may call it once.
vec4 norm_and_rotate(vec4 quad, int size, NormAt norm, Floats angles, int pairs) {
  if (!is_null(norm.gain)) quad *= norm_factor(norm, dot(quad, quad), size) * load_quad(Floats(norm.gain), size);
  [[unroll]] for (int i = 0; i < 4; ++i) whole_head[4 * THREAD + i] = quad[i];
  barrier();
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const int column = 4 * THREAD + i;
    if (column >= 2 * pairs) continue;
    const int pair = column < pairs ? column : column - pairs;
    const float other = column < pairs ? -whole_head[column + pairs] : whole_head[pair];
    quad[i] = quad[i] * angles.at[pair] + other * angles.at[pairs + pair];
  }
  return quad;
}
