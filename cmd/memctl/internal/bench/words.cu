// The simulator interprets these kernels' PTX, so they keep to plain loops.

typedef unsigned long long u64;

// word is the same as word in words.go.
static __device__ u64 word(u64 index) { return (index + 1) * 0x9e3779b97f4a7c15; }

extern "C" __global__ void fill_words(u64 *data, u64 n, u64 first) {
  u64 step = gridDim.x * blockDim.x;
#pragma unroll 1
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += step) data[i] = word(first + i);
}

extern "C" __global__ void count_wrong(const u64 *data, u64 n, u64 first, u64 *count) {
  u64 found = 0, step = gridDim.x * blockDim.x;
#pragma unroll 1
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += step) found += data[i] != word(first + i);
  if (found != 0) atomicAdd(count, found);
}

// flip_bit changes the word whose address is stored. A second run changes it back.
extern "C" __global__ void flip_bit(u64 *const *stored) { **stored ^= 1; }

// longest_pause reads the clock for ns nanoseconds, and stores the longest time between two readings.
extern "C" __global__ void longest_pause(u64 ns, u64 *longest) {
  u64 start, last, now, most = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  for (last = start; last - start < ns; last = now) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    most = max(most, now - last);
  }
  *longest = most;
}
