// nvrtc: -arch=compute_70
#include "sm.cuh"
