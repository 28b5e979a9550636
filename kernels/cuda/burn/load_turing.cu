// nvrtc: -arch=compute_75
#include "mma.cuh"
