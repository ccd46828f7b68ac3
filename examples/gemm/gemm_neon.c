/* C[m, n] = A[m, k] B[k, n], row-major, in tiles of 4 x 8. */
#include <arm_neon.h>

static void tile(const float *a, const float *b, float *c, int n, int k) {
  float32x4_t sum[4][2];
  for (int r = 0; r < 4; r++) sum[r][0] = sum[r][1] = vdupq_n_f32(0);
  for (int p = 0; p < k; p++) {
    float32x4_t low = vld1q_f32(b + p * n), high = vld1q_f32(b + p * n + 4);
    for (int r = 0; r < 4; r++) {
      sum[r][0] = vfmaq_n_f32(sum[r][0], low, a[r * k + p]);
      sum[r][1] = vfmaq_n_f32(sum[r][1], high, a[r * k + p]);
    }
  }
  for (int r = 0; r < 4; r++) {
    vst1q_f32(c + r * n, sum[r][0]);
    vst1q_f32(c + r * n + 4, sum[r][1]);
  }
}

static float dot(const float *row, const float *column, int n, int k) {
  float sum = 0;
  for (int p = 0; p < k; p++) sum += row[p] * column[p * n];
  return sum;
}

void gemm(const float *a, const float *b, float *c, int m, int n, int k) {
  int rows = m / 4 * 4, columns = n / 8 * 8;
  for (int i = 0; i < rows; i += 4)
    for (int j = 0; j < columns; j += 8) tile(a + i * k, b + j, c + i * n + j, n, k);
  for (int i = 0; i < m; i++)
    for (int j = i < rows ? columns : 0; j < n; j++) c[i * n + j] = dot(a + i * k, b + j, n, k);
}
