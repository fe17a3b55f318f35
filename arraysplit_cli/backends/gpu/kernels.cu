// Scatter, gather and pad, on opaque words of 1 to 16 bytes. launches.py writes the tables.
//
// No includes, because bare NVRTC has no headers. No shared memory and no barriers, so that a host
// compiler can run this same source, one thread after another. Lengths and offsets are in words.

typedef unsigned long long u64;
typedef long long i64;

struct alignas(16) Word16 {
  u64 low, high;
};

constexpr int THREADS = 256;
constexpr int WARP = 32;
constexpr int DEPTH = 8;  // A thread loads this many words before it stores any, to hide latency.

// A GPU has no integer divider. This is exact for every n below 2^63.
struct Divisor {
  u64 magic, shift;

  __device__ u64 quotient(u64 n) const { return __umul64hi(2 * n, magic) >> (unsigned)shift; }
};

// A box of the slab, which lies dense in the packed buffer. In the table its Skips follow it.
struct Part {
  u64 packed, size, origin;
};

// After every `span` words of a part, `gap` words of the slab are not the part's.
struct Skip {
  Divisor span;
  u64 gap;
};

// The last group that starts at or before `tile`.
__device__ inline u64 group_of(u64 tile, const u64* __restrict__ cuts, u64 groups) {
  u64 low = 0;
  while (groups > 1) {
    const u64 half = groups / 2;
    if (cuts[low + half] <= tile) low += half;
    groups -= half;
  }
  return low;
}

// Where in the slab the words first, first + step, ... of a part lie.
__device__ __forceinline__ void place(u64 (&offsets)[DEPTH], u64 first, unsigned step, u64 origin,
                                      const Skip* __restrict__ skips, unsigned count) {
#pragma unroll
  for (int k = 0; k < DEPTH; ++k) offsets[k] = origin + first + k * step;
#pragma unroll 1
  for (unsigned axis = 0; axis < count; ++axis) {
    const Skip skip = skips[axis];
    const u64 row = skip.span.quotient(first);
    if (row == skip.span.quotient(first + (DEPTH - 1) * step)) {
#pragma unroll
      for (int k = 0; k < DEPTH; ++k) offsets[k] += row * skip.gap;
    } else {
#pragma unroll
      for (int k = 0; k < DEPTH; ++k) offsets[k] += skip.span.quotient(first + k * step) * skip.gap;
    }
  }
}

// A block takes a tile: the same `tile_words` words of each part in a group of neighbours, with
// 2^lane_bits threads to a part. A wide part is a group by itself. Narrow parts share the slab's
// cache lines, so they are moved together, and each line is fetched once.
//
// The table holds the first tile of each group (the cuts), then the parts.
template <class Word, bool SCATTER>
__device__ __forceinline__ void move_parts(const Word* __restrict__ source,
                                           Word* __restrict__ target,
                                           const u64* __restrict__ table, u64 tiles, u64 groups,
                                           u64 parts, u64 skips, u64 lane_bits, u64 tile_words) {
  const unsigned lanes = 1u << lane_bits;
  for (u64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const u64 group = group_of(tile, table, groups);
    const u64 number = (group * THREADS + threadIdx.x) >> lane_bits;
    if (number >= parts) continue;
    const u64* row = table + groups + number * 3 * (1 + skips);
    const Part part = *(const Part*)row;
    const u64 begin = (tile - table[group]) * tile_words;
    const u64 end = begin + tile_words < part.size ? begin + tile_words : part.size;

#pragma unroll 1
    for (u64 first = begin + (threadIdx.x & (lanes - 1)); first < end; first += DEPTH * lanes) {
      const unsigned left = (unsigned)(end - first);
      const u64 packed = part.packed + first;
      u64 offsets[DEPTH];
      Word words[DEPTH] = {};
      place(offsets, first, lanes, part.origin, (const Skip*)(row + 3), (unsigned)skips);
#pragma unroll
      for (int k = 0; k < DEPTH; ++k)
        if (k * lanes < left) words[k] = source[SCATTER ? offsets[k] : packed + k * lanes];
#pragma unroll
      for (int k = 0; k < DEPTH; ++k)
        if (k * lanes < left) target[SCATTER ? packed + k * lanes : offsets[k]] = words[k];
    }
  }
}

// One axis of a pad. The indices start:stop are folded into 0:length; see plan/boundary.py.
struct Fold {
  Divisor by_span;
  u64 span, stride;  // Of one step along the axis, in the padded slab and in the block.
  i64 start, length;
  i64 inside_stop;   // The lesser of stop and length.
  u64 period;        // 0 if the edge is repeated.
  Divisor by_period;
  u64 phase, mirror;  // start modulo the period; what a reflected phase is subtracted from.
  u64 seam, skipped;  // From `seam` on, the block lacks `skipped` earlier indices.
};

// Words that follow one another both in the padded slab and in the block.
struct Run {
  u64 offset, length;
};

__device__ __forceinline__ Run run_at(u64 word, const Fold* __restrict__ folds, unsigned count) {
  Run run = {0, 0};
#pragma unroll 1
  for (unsigned axis = 0; axis < count; ++axis) {
    const Fold& fold = folds[axis];
    const u64 step = fold.by_span.quotient(word);
    word -= step * fold.span;
    i64 index = fold.start + (i64)step;
    run.length = fold.span;
    if (index >= 0 && index < fold.length) {
      run.length *= fold.inside_stop - index;
    } else if (fold.period == 0) {
      index = index < 0 ? 0 : fold.length - 1;
    } else {
      u64 phase = fold.phase + step;
      phase -= fold.by_period.quotient(phase) * fold.period;
      index = phase < (u64)fold.length ? phase : fold.mirror - phase;
    }
    run.offset += ((u64)index < fold.seam ? index : index - fold.skipped) * fold.stride;
  }
  return {run.offset + word, run.length - word};
}

// A warp takes DEPTH * WARP words in a row, so that most of its threads fold only once.
template <class Word>
__device__ __forceinline__ void pad(const Word* __restrict__ block, Word* __restrict__ padded,
                                    const Fold* __restrict__ folds, u64 count, u64 size) {
  const u64 tile = THREADS * DEPTH;
  const unsigned lane = threadIdx.x % WARP, warp_start = (threadIdx.x - lane) * DEPTH;
  for (u64 first = blockIdx.x * tile + warp_start + lane; first < size; first += gridDim.x * tile) {
    Word words[DEPTH] = {};
    Run run = {0, 0};
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
      if (first + k * WARP < size) {
        if (run.length > WARP) {
          run = {run.offset + WARP, run.length - WARP};
        } else {
          run = run_at(first + k * WARP, folds, (unsigned)count);
        }
        words[k] = block[run.offset];
      }
    }
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
      if (first + k * WARP < size) padded[first + k * WARP] = words[k];
  }
}

// Four blocks to a multiprocessor allow 64 registers, in which nothing spills.
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 4)

#define MOVE_PARTS(NAME, WORD, SCATTER)                                                          \
  KERNEL NAME(const WORD* __restrict__ source, WORD* __restrict__ target,                        \
              const u64* __restrict__ table, u64 tiles, u64 groups, u64 parts, u64 skips,        \
              u64 lane_bits, u64 tile_words) {                                                   \
    move_parts<WORD, SCATTER>(source, target, table, tiles, groups, parts, skips, lane_bits,     \
                              tile_words);                                                       \
  }

#define KERNELS(BYTES, WORD)                                                                     \
  MOVE_PARTS(scatter_##BYTES, WORD, true)                                                        \
  MOVE_PARTS(gather_##BYTES, WORD, false)                                                        \
  KERNEL pad_##BYTES(const WORD* __restrict__ block, WORD* __restrict__ padded,                  \
                     const Fold* __restrict__ folds, u64 count, u64 size) {                      \
    pad(block, padded, folds, count, size);                                                      \
  }

KERNELS(1, unsigned char)
KERNELS(2, unsigned short)
KERNELS(4, unsigned int)
KERNELS(8, u64)
KERNELS(16, Word16)
