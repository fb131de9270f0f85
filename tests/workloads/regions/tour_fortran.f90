program tour
  use rprof
  implicit none
  integer(rprof_range) :: job
  integer :: step
  character(20) :: padded = "outer"

  job = rprof_range_start("job")
  call rprof_set("file", "in.dat", job)
  call rprof_begin(padded)
  do step = 0, 2
    call rprof_begin("step")
    call rprof_set("index", step)
    call rprof_counter("left", 2.5d0 - step)
    call rprof_end()
  end do
  call rprof_set("error", 0.25)
  call rprof_mark("moment")
  call rprof_end()
  !$omp parallel num_threads(2)
  !$omp single
  call rprof_range_stop(job)
  !$omp end single
  !$omp end parallel
  call rprof_pause()
  call rprof_mark("hidden")
  call rprof_resume()
  print "(a)", trim(merge("present", "absent ", rprof_is_present()))
end program
