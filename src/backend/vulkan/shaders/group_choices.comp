#version 460
// Sorts a prompt's choices by expert and cuts them into tiles, in one workgroup. Their order within an expert varies
// from run to run, which no result shows.

#include "common.glsl"

layout(local_size_x = 256) in;
layout(push_constant) uniform Push { GroupChoicesArguments args; };

const int kThreads = int(gl_WorkGroupSize.x);
shared int counts[kMostExperts];
shared int next_places[kMostExperts];
shared int used_tiles;

void main() {
  Ints experts = Ints(args.experts);
  ExpertTiles tiles = ExpertTiles(args.tiles);
  for (int expert = THREAD; expert < args.expert_count; expert += kThreads) counts[expert] = 0;
  barrier();
  for (int choice = THREAD; choice < args.choices; choice += kThreads) atomicAdd(counts[experts.at[choice]], 1);
  barrier();
  for (int expert = THREAD; expert < args.expert_count; expert += kThreads) {
    int first = 0, tile = 0;
    for (int other = 0; other < expert; ++other) {
      first += counts[other];
      tile += (counts[other] + kTileTokens - 1) / kTileTokens;
    }
    next_places[expert] = first;
    for (int done = 0; done < counts[expert]; done += kTileTokens)
      tiles.at[tile++] = ExpertTile(expert, first + done, min(kTileTokens, counts[expert] - done));
    if (expert == args.expert_count - 1) used_tiles = tile;
  }
  barrier();
  for (int tile = used_tiles + THREAD; tile < args.tile_count; tile += kThreads) tiles.at[tile] = ExpertTile(0, 0, 0);
  for (int choice = THREAD; choice < args.choices; choice += kThreads)
    Ints(args.sorted).at[atomicAdd(next_places[experts.at[choice]], 1)] = choice;
}
