! A parallel loop in a module's procedure, run four times.
module solver
contains
  subroutine relax(total)
    integer :: total, i
    !$omp parallel do num_threads(2) schedule(guided) reduction(+:total)
    do i = 1, 100
      total = total + i
    end do
  end subroutine
end module

program main
  use solver
  integer :: total = 0, step
  do step = 1, 4
    call relax(total)
  end do
  if (total /= 20200) error stop
end program
