// nvrtc: -arch=compute_50
#include "sm.cuh"
