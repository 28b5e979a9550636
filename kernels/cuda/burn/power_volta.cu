// nvrtc: -arch=compute_70
// Volta's fragments take twice the registers, which would spill with two blocks on an SM.
constexpr int BLOCKS_PER_SM = 1;
#include "power.cuh"
