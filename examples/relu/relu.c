#include <stdint.h>

#if defined(__ARM_NEON)
#include <arm_neon.h>
#define RELU4(x, y) vst1q_f32(y, vmaxq_f32(vld1q_f32(x), vdupq_n_f32(0)))
#else
#include <xmmintrin.h>
/* maxps gives its second operand if either is NaN. */
#define RELU4(x, y) _mm_storeu_ps(y, _mm_max_ps(_mm_setzero_ps(), _mm_loadu_ps(x)))
#endif

void relu(const float *x, float *y, int64_t n) {
  int64_t i = 0;
  for (; i + 16 <= n; i += 16) {
    RELU4(x + i, y + i);
    RELU4(x + i + 4, y + i + 4);
    RELU4(x + i + 8, y + i + 8);
    RELU4(x + i + 12, y + i + 12);
  }
  for (; i + 4 <= n; i += 4) RELU4(x + i, y + i);
  for (; i < n; i++) y[i] = x[i] < 0 ? 0 : x[i];
}
