// Runs CUDA kernels on the host, one thread after another. It goes before the kernels' source.

#include <cstring>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Index {
  unsigned x;
};
static Index threadIdx, blockIdx, gridDim;

static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// The host forgives a misaligned word and a GPU does not: -fsanitize=alignment reports them here.
static int misaligned;
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { misaligned = 1; }

template <class T>
static T argument(void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class... Parameters, size_t... N>
static void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<N...>) {
  kernel(argument<Parameters>(arguments[N])...);
}

// The blocks from `first` on, last to first, so that a word written twice comes out wrong.
template <class... Parameters>
static int run(void (*kernel)(Parameters...), void** arguments, unsigned blocks, unsigned threads,
               unsigned first) {
  misaligned = 0;
  gridDim.x = blocks;
  for (blockIdx.x = blocks; blockIdx.x-- > first;)
    for (threadIdx.x = threads; threadIdx.x-- > 0;)
      call(kernel, arguments, std::index_sequence_for<Parameters...>());
  return misaligned;
}

template <class... Parameters>
static const char* sizes(void (*)(Parameters...)) {
  static const char bytes[] = {sizeof(Parameters)..., 0};
  return bytes;
}

#define EXPORT(KERNEL)                                                                            \
  extern "C" const char* sizes_##KERNEL() { return sizes(KERNEL); }                               \
  extern "C" int run_##KERNEL(void** arguments, unsigned blocks, unsigned threads, unsigned first) { \
    return run(KERNEL, arguments, blocks, threads, first);                                        \
  }
