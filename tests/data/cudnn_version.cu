// Prints the versions of the CUDA runtime and of the cuDNN that it runs with. It needs no GPU.
#include <cstdio>
#include <cudnn.h>

__global__ void kernel() {}

int main() {
    std::printf("CUDA %d cuDNN %zu\n", CUDART_VERSION, cudnnGetVersion());
}
