// Integer dot products. It comes before all other code.

#extension GL_EXT_integer_dot_product : require

// Adds the products of 16 signed bytes.
int add_dots(uvec4 first, uvec4 second, int sum) {
  const ivec4 a = ivec4(first), b = ivec4(second);
  return sum + dotPacked4x8EXT(a.x, b.x) + dotPacked4x8EXT(a.y, b.y) + dotPacked4x8EXT(a.z, b.z) +
         dotPacked4x8EXT(a.w, b.w);
}
