// Rounds a prompt's inputs once for all the tiles that multiply them. The grid is ranks by tokens.

layout(local_size_x = 64) in;
layout(push_constant) uniform Push { RoundArguments args; };
layout(constant_id = 0) const bool kIsFine = false;

const int kThreads = int(gl_WorkGroupSize.x);
#define ROW (GROUP.y * args.ranks + GROUP.x)

bool is_wanted() { return is_null(args.blobs) || !is_null(WordPairs(args.blobs).at[Ints(args.experts).at[ROW]]); }
