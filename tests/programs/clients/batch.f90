! Swaps the halves of an array on the GPU with one batch of copies.
program batch
    use iso_c_binding
    use hipfort
    use hipfort_check
    implicit none

    ! hipfort has no interface for it.
    interface
        integer(c_int) function copy_batch(dsts, srcs, sizes, count, attributes, indices, attribute_count, failed, &
                                           stream) bind(c, name="hipMemcpyBatchAsync")
            import
            type(c_ptr) :: dsts(*), srcs(*)
            integer(c_size_t) :: sizes(*), failed
            integer(c_size_t), value :: count, attribute_count
            type(c_ptr), value :: attributes, indices, stream
        end function
    end interface

    integer(c_int), target :: host(64)
    integer(c_int), pointer :: device(:)
    integer(c_size_t) :: failed = 0
    type(c_ptr) :: stream
    integer :: i

    host = [(i, i = 1, 64)]
    call hipCheck(hipStreamCreate(stream))
    call hipCheck(hipMalloc(device, 64))
    call hipCheck(copy_batch([c_loc(device(33)), c_loc(device(1))], [c_loc(host(1)), c_loc(host(33))], &
                             [128_c_size_t, 128_c_size_t], 2_c_size_t, c_null_ptr, c_null_ptr, 0_c_size_t, failed, stream))
    call hipCheck(hipStreamSynchronize(stream))
    call hipCheck(hipMemcpy(host, device, 64, hipMemcpyDeviceToHost))
    call hipCheck(hipFree(device))
    print '(i0, 1x, i0)', host(1), host(64)
end program
