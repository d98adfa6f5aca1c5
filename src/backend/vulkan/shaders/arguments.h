// What the host and the shaders agree on. It is both C++ and GLSL, whose rules lay these structures out alike.
// The includer defines Address. A kernel's arguments are its push constants, so they have at most 128 bytes.

// The workgroup of the kernels that give each thread one column of a row.
const int kColumnThreads = 128;

struct RowsAt {
  Address at;
  int stride;  // In floats.
  int width;
};

struct NormAt {
  Address gain;  // Null where nothing is normed.
  float epsilon;
  float scale;
};

// All that may differ from one replay of a step to the next.
struct SegmentAt {
  Address recurrent;
  Address kv_blocks;  // The address of each allocation of the KV cache.
  int block_pages;
  int position;
  int draft_tokens;
  int unused;
};

// One layer's part of a segment's KV pages.
struct PagesAt {
  Address segment;
  int page_bytes;
  int offset;
};

// The last input rows of a convolution, in a segment's recurrent state.
struct HistoryAt {
  Address segment;
  int offset;
  int rows;
};

struct ScaleArguments {
  RowsAt inputs;
  RowsAt outputs;
  float factor;
  int adds;
};

// A row may hold several runs of the inputs' width, which are normed apart.
struct RmsNormArguments {
  RowsAt inputs;
  RowsAt outputs;
  NormAt norm;
};

struct LayerNormArguments {
  RowsAt inputs;
  RowsAt outputs;
  Address gain;
  Address bias;
  float epsilon;
};

const int kNoGelu = 0, kGeluByTanh = 1, kGeluByErf = 2;

struct AddBiasArguments {
  RowsAt outputs;
  Address bias;
  int gelu;
};

struct ConvolveArguments {
  RowsAt inputs;
  RowsAt outputs;
  RowsAt kernels;
  Address base;
  int group;
  int adds;
};

// What becomes of a product's sum.
const int kFinishSet = 0, kFinishAdd = 1, kFinishSilu = 2, kFinishMultiply = 3;
// A prompt's workgroup has so many threads, and multiplies so many tokens by so many rows of a matrix.
const int kTileThreads = 128, kTileTokens = 64, kTileRows = 64, kMatrixTileRows = 128;
// A decode step's workgroup multiplies at most this many tokens by one panel.
const int kPanelTokens = 4;

// The 16-byte pieces of a rounded unit of 32 inputs, and those that fine precision adds. Digits start with a piece of
// floats: their scale, the sums of both halves, and the sum of all. Halves have one scale for the row, after its units.
const int kDigitPieces = 3, kLowDigitPieces = 2, kHalfPieces = 4, kLowHalfPieces = 4;
const int kLowDigitSteps = 254;

struct RoundArguments {
  RowsAt inputs;
  RowsAt rounded;
  Address blobs;  // If not null, the rows are choices, and only those whose expert has a blob are rounded.
  Address experts;
  int ranks;
};

struct ProductArguments {
  RowsAt inputs;    // As wide as the matrix has columns. Rounded, if the kernel multiplies digits or halves.
  RowsAt outputs;   // As wide as it has rows.
  Address weights;  // For experts, the matrix's offset in a blob.
  Address codebook;
  Address blobs;    // By expert, and null for one that is not in the set. Null itself for dense weights.
  Address choices;  // In a decode step each choice's expert, and in a prompt the choices sorted by expert.
  Address tiles;
  int tokens;
  int choices_per_input;
  int finish;
  int second_matrix;  // If not 0, the offset of an up matrix that the same workgroup multiplies beside this gate.
  int panel_bytes;
  int block_bytes;
  int header_bytes;
  int floats_bytes;
  int block_units_shift;
  float multiplier;
};

// Successive sorted choices of one expert.
struct ExpertTile {
  int expert;
  int first;
  int rows;  // 0 in the spare tiles at the end.
};

const int kMostExperts = 2048, kMostRanks = 256;

struct RouteArguments {
  RowsAt logits;
  Address experts;
  Address weights;
  float scale;
};

struct GroupChoicesArguments {
  Address experts;
  Address sorted;
  Address tiles;
  int expert_count;
  int choices;
  int tile_count;
};

struct CombineArguments {
  RowsAt outputs;
  RowsAt sum;
  RowsAt shared_gates;  // Null without a shared expert.
  Address weights;
  int tokens;
  float scale;
  int adds;
  int unused;
  RowsAt normed;  // These two are for the kernel that also norms the sum.
  NormAt norm;
};

struct MixStreamsArguments {
  RowsAt normed;
  RowsAt logits;
  RowsAt outputs;
  int streams;
  float scale;
};

struct WriteStreamsArguments {
  RowsAt branch;
  RowsAt logits;
  RowsAt streams;
};

struct NgramGateArguments {
  RowsAt projected;
  RowsAt streams;  // As wide as one stream.
  NormAt key_norm;
  NormAt stream_norm;
  NormAt conv_norm;
  int value_start;
  float least_agreement;
};

struct NgramConvolveArguments {
  RowsAt inputs;
  RowsAt streams;
  HistoryAt history;
  Address conv;
  int taps;
  int dilation;
};

struct KeepHistoryArguments {
  RowsAt inputs;
  HistoryAt history;
  int rows;
};

// Threads that share a column of a delta net's state. Each takes four keys at a time.
const int kStateLanes = 8;

// A row of `steps` is the queries, keys and values, each head padded with zeros, then each value head's decay and beta.
// Only a prompt has them.
struct DeltaArguments {
  RowsAt inputs;  // As wide as the convolution.
  RowsAt steps;
  RowsAt outputs;
  HistoryAt history;
  Address conv;
  Address decay_rate;
  Address dt_bias;
  int key_heads;
  int value_heads;
  int has_tiled_heads;
  int a_start;
  int b_start;
  int state_offset;
  int rows;
};

// The workgroup that norms one head.
const int kHeadThreads = 64;

struct GatedNormArguments {
  RowsAt values;  // As wide as one head.
  RowsAt gates;
  NormAt norm;
  int uses_sigmoid;
};

struct StoreHeadsArguments {
  RowsAt projected;  // As wide as one head.
  RowsAt rotation;
  PagesAt pages;
  NormAt q_norm;
  NormAt k_norm;
  int first_row;  // Within the segment.
  int kv_heads;
  int q_start;
  int query_stride;
  int k_start;
  int v_start;
  int head_bytes;
  int stores_bytes;
};

// A row of partial results has, for each head and span, the weighted values and then this many more floats.
const int kPartialTail = 4;

// The queries in a tile, in F32 and on cooperative matrices.
const int kFloatQueries = 8, kMatrixQueries = 32;

struct AttendArguments {
  RowsAt queries;  // As wide as one head.
  RowsAt outputs;
  PagesAt pages;
  Address partials;
  Address chosen;
  int first_row;  // Within the segment.
  int rows;
  int heads;
  int is_gated;
  int head_bytes;
  int window;
  int visible_rows;  // Of the segment, or 0 if attention is causal.
  int chosen_blocks;
  float scale;
};

struct MergeSpansArguments {
  RowsAt queries;
  RowsAt outputs;
  Address partials;
  int heads;
  int is_gated;
};

struct IndexKeysArguments {
  RowsAt keys;  // As wide as one head of the index.
  RowsAt rotation;
  PagesAt pages;
  NormAt norm;
  int ring_offset;
  int rows;
  int block;
};

const int kRankingThreads = 128;

struct ChooseBlocksArguments {
  RowsAt queries;  // As wide as one head of the index.
  PagesAt pages;
  Address chosen;  // For each row, its blocks in order and then the unfinished one.
  int first_row;   // Within the segment.
  int heads;
  int block;
  int chosen_blocks;
};
