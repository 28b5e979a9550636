// nvrtc: -arch=compute_75
constexpr int BLOCKS_PER_SM = 2;
#include "power.cuh"
