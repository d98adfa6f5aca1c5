// A KV head has the size that data_layout.h gives it, and its values and scales lie as described there. Its keys are
// [padded_size / 16][64][16]: no two positions share a word, neighbouring threads read neighbouring bytes, and a
// cooperative matrix can load them as they lie.

Address page_of(PagesAt pages, SegmentAt segment, int position) {
  const int page = position / kPagePositions;
  const Address block = WordPairs(segment.kv_blocks).at[page / segment.block_pages];
  return plus(block, uint(page % segment.block_pages) * pages.page_bytes + pages.offset);
}

Address pooled_key(PagesAt pages, SegmentAt segment, int position, int block, int size) {
  return plus(page_of(pages, segment, position), 2 * (position % kPagePositions / block) * padded(size));
}

// The index's waiting key of a position, which its cosines and sines follow.
Address ring_row(SegmentAt segment, int ring_offset, int position, int size) {
  return plus(segment.recurrent, ring_offset + 4 * (position % kIndexRingRows) * 2 * size);
}
