/* One work-group for each row. Its work-items take the row in tiles, and reduce in local memory. */
#define TILE 16

__kernel void softmax(__global const float *x, __global float *y, int columns) {
  __local float part[TILE];
  int id = get_local_id(0), start = get_group_id(0) * columns;

  float most = -INFINITY;
  for (int j = id; j < columns; j += TILE) most = fmax(most, x[start + j]);
  part[id] = most;
  barrier(CLK_LOCAL_MEM_FENCE); /* all maxima are there */
  for (int step = TILE / 2; step > 0; step /= 2) {
    if (id < step) part[id] = fmax(part[id], part[id + step]);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  most = part[0];
  barrier(CLK_LOCAL_MEM_FENCE); /* all have read the maximum */

  float sum = 0;
  for (int j = id; j < columns; j += TILE) sum += exp(x[start + j] - most);
  part[id] = sum;
  barrier(CLK_LOCAL_MEM_FENCE); /* all sums are there */
  for (int step = TILE / 2; step > 0; step /= 2) {
    if (id < step) part[id] += part[id + step];
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  for (int j = id; j < columns; j += TILE) y[start + j] = exp(x[start + j] - most) / part[0];
}
