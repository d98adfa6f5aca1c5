#version 460
// Adds an n-gram's gated value to a stream, and leaves its normed form in place of the key. The grid is streams by
// rows.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { NgramGateArguments args; };

#include "workgroup_sum.glsl"

void main() {
  const int width = args.streams.width, first = GROUP.x * width;
  Floats key = row_from(args.projected, GROUP.y, first), stream = row_from(args.streams, GROUP.y, first);
  Floats value = row_from(args.projected, GROUP.y, args.value_start);
  float products = 0;
  for (int i = THREAD; i < width; i += kColumnThreads) {
    const float gains = Floats(args.key_norm.gain).at[first + i] * Floats(args.stream_norm.gain).at[first + i];
    products += key.at[i] * gains * stream.at[i];
  }
  const float factors = norm_factor(args.key_norm, key, width) * norm_factor(args.stream_norm, stream, width);
  const float agreement = workgroup_sum(products) * factors * inversesqrt(float(width));
  const float gate = sigmoid(sign(agreement) * sqrt(max(abs(agreement), args.least_agreement)));
  float squares = 0;
  for (int i = THREAD; i < width; i += kColumnThreads) squares += (value.at[i] * gate) * (value.at[i] * gate);
  const float factor = norm_factor(args.conv_norm, squares, width);
  for (int i = THREAD; i < width; i += kColumnThreads) {
    const float gated = value.at[i] * gate;
    stream.at[i] += gated;
    key.at[i] = gated * factor * Floats(args.conv_norm.gain).at[first + i];
  }
}
