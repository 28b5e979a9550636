// nvrtc: -arch=compute_80
#include "mma.cuh"
