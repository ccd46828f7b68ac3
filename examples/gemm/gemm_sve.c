/* C[m, n] = A[m, k] B[k, n], row-major, for vectors of any length. */
#include <arm_sve.h>

void gemm(const float *a, const float *b, float *c, int m, int n, int k) {
  for (int i = 0; i < m; i++)
    for (int j = 0; j < n; j += svcntw()) {
      svbool_t active = svwhilelt_b32(j, n);
      svfloat32_t sum = svdup_f32(0);
      for (int p = 0; p < k; p++)
        sum = svmla_x(active, sum, svld1(active, b + p * n + j), a[i * k + p]);
      svst1(active, c + i * n + j, sum);
    }
}
