// nvrtc: -arch=compute_50
constexpr int BLOCKS_PER_SM = 2;
#include "power.cuh"
