// For each line of input, the blocks that NVIDIA's own calculator fits on a multiprocessor.
#include <cuda_occupancy.h>

#include <iostream>

int main() {
  cudaOccDeviceProp chip;
  cudaOccFuncAttributes kernel;
  cudaOccDeviceState state;
  cudaOccResult result;
  int arch, threads;
  while (std::cin >> arch >> chip.maxThreadsPerMultiprocessor >> chip.sharedMemPerMultiprocessor >>
         chip.reservedSharedMemPerBlock >> kernel.numRegs >> kernel.sharedSizeBytes >> kernel.numBlockBarriers >>
         threads) {
    chip.computeMajor = arch / 10, chip.computeMinor = arch % 10, chip.warpSize = 32, chip.numSms = 1;
    chip.regsPerBlock = chip.regsPerMultiprocessor = 65536;
    chip.sharedMemPerBlock = 49152;
    chip.sharedMemPerBlockOptin = chip.sharedMemPerMultiprocessor - chip.reservedSharedMemPerBlock;
    chip.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &chip, &kernel, &state, threads, 0)) return 1;
    std::cout << result.activeBlocksPerMultiprocessor << "\n";
  }
}
