#version 460
// The bias and the activation of EncoderOps::affine(). The grid is columns by rows.

#include "common.glsl"

layout(local_size_x = kColumnThreads) in;
layout(push_constant) uniform Push { AddBiasArguments args; };

// The standard normal distribution function, by Abramowitz and Stegun's formula 7.1.26 for erf. It errs by 1e-7.
float normal_share_below(float x) {
  const float t = 1 / (1 + 0.3275911 * abs(x) * sqrt(0.5));
  const float series =
      t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  const float tail = 0.5 * series * exp(-0.5 * x * x);
  return x < 0 ? tail : 1 - tail;
}

void main() {
  const int column = own_column();
  if (column >= args.outputs.width) return;
  Floats outputs = row_of(args.outputs, GROUP.y);
  float x = outputs.at[column] + Floats(args.bias).at[column];
  if (args.gelu == kGeluByTanh) x *= sigmoid(1.5957691216 * (x + 0.044715 * x * x * x));
  if (args.gelu == kGeluByErf) x *= normal_share_below(x);
  outputs.at[column] = x;
}
