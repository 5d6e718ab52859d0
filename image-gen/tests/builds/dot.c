/* Exits 0 if the BLAS that it is linked with multiplies rightly. */
double cblas_ddot(int count, const double *x, int x_step, const double *y, int y_step);

int main(void) {
    double x[] = {1, 2, 3};
    return cblas_ddot(3, x, 1, x, 1) != 14;
}
