/* Divides an FFT between two ranks, and makes a file through MPI-IO. */
#include <fftw3-mpi.h>
#include <hdf5.h>

int main(int argc, char **argv) {
    ptrdiff_t rows, first;
    MPI_Init(&argc, &argv);
    fftw_mpi_init();
    fftw_mpi_local_size_2d(8, 8, MPI_COMM_WORLD, &rows, &first);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    hid_t file = H5Fcreate("science.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    return rows != 4 || H5Fclose(file) < 0 || MPI_Finalize();
}
